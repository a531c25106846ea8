"""What real object stores do and the emulators do not, and what a run costs there."""

import time
from collections import defaultdict
from datetime import timedelta
from pathlib import PurePosixPath

import pytest
from werkzeug import Response

from ordeq_integrity import History
from ordeq_integrity.identity.partition import Partition
from ordeq_integrity.result import Result
from ordeq_integrity.result.run import Run
from ordeq_integrity.store import bucket, database, run_index
from ordeq_integrity.store.folder import ResultsFolder
from ordeq_integrity.store.partitions import list_partitions
from ordeq_integrity.store.recorder import Recorder
from support.effort import cases
from support.pipelines import Shop

pytestmark = pytest.mark.usefixtures("server")


def record(partition, **fields):
    """A run that evaluates no data."""
    recorder = Recorder(
        ResultsFolder(),
        Run.new(kind="pipeline", partition=Partition(partition), results=[Result(name="fk", status="skipped")]),
    )
    recorder.store([(Result(name="fk", status="pass", **fields), None)])
    recorder.end()


def test_a_clean_run_of_one_check_makes_at_most_15_requests(server):
    for day in ("mon", "tue"):
        server.requests.clear()
        Shop([1]).run(partition=day)
    assert len(server.requests) <= 15, server.requests


def test_many_partitions_are_listed_with_few_requests(server, monkeypatch):
    monkeypatch.setattr(run_index, "_MOST_RECENT", 3)
    for day in range(10):
        record(f"{day:03}")
    server.requests.clear()
    assert len(list_partitions(ResultsFolder())) == 10
    assert len(server.requests) == 2


@pytest.mark.parametrize("server", ["s3", "azure"], indirect=True)
def test_readers_merge_new_results_once_and_then_download_nothing_twice(server, files, monkeypatch):
    monkeypatch.setattr(database, "_MOST_UNMERGED_FILES", 2)
    for day in range(1, 5):
        record(str(day))
        assert [result.partition for result in History().results()] == [str(each) for each in range(day, 0, -1)]
    assert len(files.names_in("state/new-results")) == 1
    server.requests.clear()
    assert History().count() == 4
    assert [request.method for request in server.requests] == ["LIST", "HEAD"]
    assert (History().prune(timedelta(0)), History().count(), files.names_in("state/new-results")) == (4, 0, [])


@pytest.mark.parametrize("refused", ["PUT", "POST"])
def test_a_reader_that_may_not_write_or_delete_sees_each_result_once(server, monkeypatch, refused):
    monkeypatch.setattr(database, "_MOST_UNMERGED_FILES", 0)
    record("mon")
    server.meddle = lambda request: request.method == refused and Response(status=403)
    assert [History().count(), History().count()] == [1, 1]
    server.meddle = None
    assert History().count() == 1


def test_the_history_keeps_only_the_start_of_a_long_backlog(server):
    record("mon", backlog=[{"partition": str(day), "rows": 1} for day in range(3000)], backlog_count=3000)
    (result,) = History().results()
    assert (len(result.backlog), result.backlog_count) == (20, 3000)


@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_store_is_waited_for(server, files, status):
    until = time.monotonic() + cases(0.7, 2.5)
    server.meddle = lambda request: time.monotonic() < until and Response(status=status)
    files.update("tally", lambda before: b"x")
    assert files.read("tally") == b"x"
    assert 2 <= [request.status for request in server.requests].count(status) < 15


def test_runs_pass_where_an_object_may_be_written_once_a_second(server):
    """As on Google Cloud Storage."""
    written = defaultdict(float)

    def limit(request):
        if request.method != "PUT":
            return None
        if time.monotonic() - written[request.path] < 1:
            return Response("<Error><Code>SlowDown</Code></Error>", 429)
        if (response := server.answer(request)).status_code == 200:
            written[request.path] = time.monotonic()
        return response

    server.meddle = limit
    (result,) = Shop([1, 1, 9], on_orphans="quarantine").run(partition="mon")
    assert (result.backlog_count, History().count(), list_partitions(ResultsFolder())[0].failures) == (1, 1, [])
    assert 429 in [request.status for request in server.requests]


def test_a_lease_that_was_just_renewed_is_confirmed_without_a_write(server, files):
    with files.lease("lease") as lease:
        server.requests.clear()
        lease.confirm()
        assert [request.method for request in server.requests] == ["GET"]


def test_a_lease_is_released_if_the_probe_fails(server, files):
    answers = iter([None, Response(status=403)])
    server.meddle = lambda request: request.method == "PUT" and next(answers, None)
    with pytest.raises(OSError, match="refused"), files.lease("lease"):
        pass
    assert files.read("lease") == b""


class Hierarchical:
    """A client of Azurite that behaves as if the account had a hierarchical namespace, and that sorts no listing.

    Every parent of an object is then a directory. It answers as an empty object, stays when its content has gone, and
    can be deleted only when it is empty.
    """

    def __init__(self, store, directories):
        self._store, self._directories = store, directories

    def __getattr__(self, name):
        return getattr(self._store, name)

    def _objects(self):
        objects = {each["path"] for page in self._store.list() for each in page}
        self._directories |= {str(parent) for each in objects for parent in PurePosixPath(each).parents}
        return objects

    def get(self, key, **options):
        self._objects()
        return (
            type("Directory", (), {"meta": {"size": 0}})
            if key in self._directories
            else self._store.get(key, **options)
        )

    def list_with_delimiter(self, key):
        self._objects()
        directories = sorted(
            (each for each in self._directories if str(PurePosixPath(each).parent) == key), reverse=True
        )
        return self._store.list_with_delimiter(key) | {"common_prefixes": directories}

    def delete(self, keys):
        everything = self._objects() | self._directories
        if any(each.startswith(f"{key}/") for key in keys for each in everything):
            raise OSError("status code: 409 <Code>DirectoryIsNotEmpty</Code>")
        self._directories -= set(keys)
        self._store.delete(keys)


@pytest.mark.parametrize("server", ["azure"], indirect=True)
def test_runs_expire_in_a_hierarchical_namespace(monkeypatch, caplog):
    directories, connect = set(), bucket.connect

    def hierarchical(url, timeout_seconds):
        # The client with the long timeout only uploads, and obstore's writer needs a real one.
        store = connect(url, timeout_seconds=timeout_seconds)
        return Hierarchical(store, directories) if timeout_seconds < 60 else store

    monkeypatch.setattr(bucket, "connect", hierarchical)
    ids = [Shop([1]).run()[0].run_id for _ in range(2)]
    assert ResultsFolder().files.names_in("runs") == ids
    monkeypatch.setenv("ORDEQ_INTEGRITY_KEEP", "0")
    assert [Shop([1]).run()[0].run_id] == ResultsFolder().files.names_in("runs")
    assert caplog.text == ""
