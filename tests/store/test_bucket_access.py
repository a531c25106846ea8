"""Tables in a bucket, with the permissions and settings that users have."""

import os

import polars as pl
import pytest
from ordeq import Input, IOException, node
from ordeq_polars import PolarsLazyCSV
from werkzeug import Response

from ordeq_integrity import DeclarationError, ForeignKey, Table, run
from ordeq_integrity.store.folder import ResultsFolder
from support.buckets import S3


@pytest.fixture
def s3(monkeypatch, tmp_path):
    with S3().listening() as server:
        server.use_new_bucket(monkeypatch, tmp_path)
        yield server


@pytest.fixture
def root(s3):
    ResultsFolder().files.write("orders/1.csv", b"k\na\n")
    return os.environ["ORDEQ_INTEGRITY_OUT"]


@pytest.mark.parametrize("path", ["orders", "orders/*.csv", "orders/1.csv"])
def test_access_to_the_tables_folder_is_enough(s3, root, path):
    s3.meddle = lambda request: None if "/orders/" in request.args.get("prefix", request.path) else Response(status=403)
    assert Table(path=f"{root}/{path}").load().collect()["k"].to_list() == ["a"]


def test_a_refusal_names_the_path_that_was_given(s3, root):
    s3.meddle = lambda request: Response(status=403)
    with pytest.raises(IOException, match=f"{root}/orders could not be listed: the store refused"):
        Table(path=f"{root}/orders").load()


def test_discover_fails_for_a_url_that_holds_nothing(root, project):
    done = project.cli("discover", f"{root}/ordres")
    assert (done.returncode, "ordres holds no" in done.stderr) == (2, True)


def test_an_option_that_polars_ignores_does_not_hide_a_replaced_object(root):
    options = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
    options |= {"AWS_ALLOW_HTTP": "true", "AWS_S3_ALLOW_UNSAFE_RENAME": "true"}
    orders = PolarsLazyCSV(path=f"{root}/orders/1.csv").with_load_options(
        storage_options=options, credential_provider=None
    )
    replace = node(lambda rows: ResultsFolder().files.write("orders/1.csv", b"k\nx\n"), inputs=orders)
    with pytest.raises(DeclarationError, match=r"1.csv changed after the check"):
        run(replace, checks=ForeignKey(orders, Input(pl.DataFrame({"k": ["a"]})), on="k"), output_dir="results")
