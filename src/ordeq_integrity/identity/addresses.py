"""Normalises a path, URL or connection string, and removes its credentials."""

import os
import re
from pathlib import Path
from urllib.parse import parse_qsl, unquote

from ordeq_integrity.identity.table_id import short_hash

IN_MEMORY = ":memory:"

_SCHEME_ALIASES = {
    **dict.fromkeys(["s3a", "s3n"], "s3"),
    **dict.fromkeys(["abfs", "abfss", "wasb", "wasbs", "azure"], "az"),
    "gcs": "gs",
    "postgresql": "postgres",
    "mariadb": "mysql",
    "sqlserver": "mssql",
}
_FILE_SCHEMES = ("s3", "az", "gs", "hdfs", "dbfs", "hf", "http", "https", "ftp", "sftp")
_DEFAULT_PORTS = {"postgres": 5432, "mysql": 3306, "mssql": 1433, "oracle": 1521, "http": 80, "https": 443}
# A scheme has two letters or more, as `C:` is a drive.
_URL = re.compile(r"(?is)(?:jdbc:)?(?P<scheme>[a-z]\w+)(?:\+\w+)?:(?P<rest>.*)")
_DATABASE_SETTING = re.compile(r"(?i)(?:^|[?&; ])(?:host|server|port|db|dbname|database(?:name)?|\w*schema)=([\w./-]+)")
_SIGNATURE_PARAMETER = re.compile(
    r"(?i).*(signature|token|(api|access)[_-]?key|secret|password|expires).*|auth|x-(amz|goog)-.*"
    r"|sig|s[eiprstv]|sip|spr|srt|sk[ot]id|sk[estv]"  # Azure's shared access signatures
)


def normal_address(address: str | os.PathLike[str]) -> str:
    """Return an absolute path without links for a local file or database, and a URL for anything else."""
    text = str(address) if "://" in str(address) else os.fspath(address)
    if text.startswith(IN_MEMORY):
        return IN_MEMORY
    if re.match(r"[\w ]+=[^/]*[; ][\w ]+=", text):
        return "/".join(["database:/", *_DATABASE_SETTING.findall(text)])
    url = _URL.fullmatch(text)
    scheme, rest = (url["scheme"].lower(), url["rest"]) if url else ("", "")
    if scheme == "file":
        from urllib.request import url2pathname

        return _local_path(url2pathname(re.sub(r"^//(localhost(?=/))?", "", rest)))
    if scheme in ("sqlite", "duckdb"):
        return _database_file(rest.removeprefix("//").partition("?")[0])
    if rest.startswith("/") or scheme in ("md", "motherduck") or text.startswith("jdbc:"):
        return _url(_SCHEME_ALIASES.get(scheme, scheme), rest)
    return _local_path(text)


def is_file_address(address: str) -> bool:
    """Return whether a normal address is in a file system or a bucket, and not on a database server."""
    return address.startswith(tuple(f"{scheme}://" for scheme in _FILE_SCHEMES)) or Path(address).is_absolute()


def _local_path(path: str) -> str:
    return os.path.normcase(os.path.realpath(os.path.expanduser(path))).replace(os.sep, "/")  # noqa: PTH111


def _database_file(path: str) -> str:
    if not path.strip("/") or IN_MEMORY in path:
        return IN_MEMORY
    if path.startswith(("md:", "motherduck:")):
        return normal_address(path)
    # Ibis reads `sqlite:///shop.db` as an absolute path, and SQLAlchemy as a relative one.
    relative = path.removeprefix("/")
    return _local_path(relative if not Path(path).exists() and Path(relative).parent.is_dir() else path)


def _url(scheme: str, rest: str) -> str:
    rest = rest.removeprefix("//")
    if scheme == "az":
        # `container@account.dfs.core.windows.net`. The `az://` form has no account, so none is kept.
        rest = re.sub(r"^([^/@:]*)@[^/]*", r"\1", rest)
    if scheme in _FILE_SCHEMES:
        rest = re.sub(r"^[^/]*@|^[^/:]*:(?!\d+/).*@", "", rest)
        # In a bucket's path, `?` is a wildcard unless a parameter follows.
        place, *query = re.split(r"\?(?=[\w-]+=)", rest, maxsplit=1)
        kept = sorted(pair for pair in parse_qsl("".join(query)) if not _SIGNATURE_PARAMETER.fullmatch(pair[0]))
        settings = [short_hash(repr(kept))] if kept and scheme.startswith("http") else []
    else:
        rest = re.sub(r"(?i)\b(password|pwd|user|uid)=[^;&]*", "", rest).rpartition("@")[2].removeprefix("//")
        place, settings = unquote(re.split(r"[?;]", rest)[0]), _DATABASE_SETTING.findall(rest)
    host, *folders = place.split("/")
    host = host.lower().removesuffix(f":{_DEFAULT_PORTS.get(scheme)}")
    host = re.sub(r"^(127\.0\.0\.1|\[::1\])(?=:|$)", "localhost", host)
    return "/".join([f"{scheme}://{host}", *filter(None, folders), *settings])
