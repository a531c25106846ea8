"""Delta and Iceberg tables, as `deltalake` and `pyiceberg` write them."""

import gzip
import json
import shutil
import string
import struct
import sys
from pathlib import Path

import polars as pl
import pytest
from deltalake import DeltaTable, write_deltalake
from ordeq import Input, node
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFile, DataFileContent
from pyiceberg.typedef import Record

from ordeq_integrity import ForeignKey, Table, run

pytestmark = pytest.mark.filterwarnings("ignore:Delete operation did not match")


def rows(*ids, **more):
    return pl.DataFrame({"product_id": ids, "shelf": ["a b%"] * len(ids), **more}).to_arrow()


class Delta:
    def __init__(self, folder):
        self.folder = self.path = folder / "products"

    def append(self, batch):
        write_deltalake(self.folder, batch, mode="append", schema_mode="merge", partition_by="shelf")

    def delete(self, key):
        DeltaTable(self.folder).delete(f"product_id = '{key}'")

    def rename(self, old, new):
        DeltaTable(self.folder).update({"product_id": f"'{new}'"}, predicate=f"product_id = '{old}'")

    def compact(self):
        assert DeltaTable(self.folder).optimize.compact()["numFilesRemoved"] > 1


class Iceberg:
    def __init__(self, folder):
        self.folder = folder / "products"
        catalog = SqlCatalog("test", uri="sqlite:///:memory:", warehouse=folder.as_uri())
        catalog.create_namespace("shop")
        self.table = catalog.create_table("shop.products", rows("P1").schema, location=self.folder.as_uri())

    @property
    def path(self):
        return Path(self.table.metadata_location.removeprefix("file://"))

    def append(self, batch):
        with self.table.update_schema() as update:
            update.union_by_name(batch.schema)
        self.table.append(batch)

    def delete(self, key):
        self.table.delete(f"product_id = '{key}'")

    def rename(self, old, new):
        self.table.overwrite(rows(new), overwrite_filter=f"product_id = '{old}'")

    def compact(self):
        self.table.overwrite(self.table.scan().to_arrow())

    def write_hint(self, text=None):
        (self.folder / "metadata/version-hint.text").write_text(text or self.path.name)


@pytest.fixture(params=[Delta, Iceberg])
def products(request, tmp_path):
    table = request.param(tmp_path / "lake")
    table.append(rows("P1", "P2"))
    table.append(rows("P3"))
    return table


def keys_in(path):
    return sorted(Table(path=path).load().collect()["product_id"])


def test_a_table_has_its_current_rows_and_a_frame_keeps_its_snapshot(products):
    first = Table(path=products.path).load()
    products.delete("P2")
    assert keys_in(products.path) == ["P1", "P3"]
    products.rename("P3", "P4")
    assert keys_in(products.path) == ["P1", "P4"]
    products.append(rows("P5", "", price=[5, -1]))
    products.compact()
    table = Table(path=products.path, columns=["PRICE"], null="-1").load().collect()
    assert set(table.select("product_id", "PRICE").rows()) == {("P1", None), ("P4", None), ("P5", 5), (None, None)}
    assert first.collect().sort("product_id").rows() == [("P1", "a b%"), ("P2", "a b%"), ("P3", "a b%")]


def test_nodes_get_the_snapshot_that_was_checked(products):
    Path("orders.csv").write_text("product_id\nP2\n")
    orders, parent, joined = Table(path="orders.csv"), Table(path=products.path), []

    @node(inputs=[orders, parent])
    def sell(orders, parent):
        products.delete("P2")
        joined.append(orders.join(parent, on="product_id").collect().height)

    run(sell, checks=ForeignKey(orders, parent, on="product_id"))
    assert joined == [1]


def test_the_commands_leave_deleted_rows_out(products, project):
    products.delete("P2")
    Path("lake/orders.csv").write_text("product_id\nP1\nP3\nP2\nP1\n")
    done = project.cli("check", "lake/orders.csv", products.path, "--on", "product_id")
    assert (done.returncode, "products.product_id" in done.stdout, '"P2" (1 row' in done.stdout) == (1, True, True)
    if isinstance(products, Iceberg):
        products.write_hint()
    (key,) = project.json("discover", "lake")
    assert (key["child"], key["parents"], key["orphan_count"]) == ("orders", ["products"], 1)


def test_the_advice_for_a_path_inside_a_table_names_its_folder(products, refusal):
    if isinstance(products, Iceberg):
        assert "that its catalog names" in refusal(name="lake/products")
        products.write_hint()
    assert refusal(name="lake/products/**/*.parquet").endswith(f"give the table's folder, {products.folder}")
    assert keys_in(products.folder) == ["P1", "P2", "P3"]


def test_a_version_hint_that_lags_behind_hides_no_commit(tmp_path):
    table = Iceberg(tmp_path)
    for version, key in enumerate(["P1", "P2"], 1):
        table.append(rows(key))
        shutil.copy(table.path, table.folder / f"metadata/v{version}.metadata.json")
    table.write_hint("1\n")
    assert keys_in(table.folder) == ["P1", "P2"]


def test_metadata_of_a_remote_table_is_refused_before_any_request(tmp_path, refusal):
    table = Iceberg(tmp_path)
    metadata = json.loads(table.path.read_text()) | {"location": "http://127.0.0.1:9/products"}
    assert "not the store that its path names" in refusal(json.dumps(metadata), name="v1.metadata.json")


def test_a_damaged_table_and_a_missing_library_are_named(products, refusal, monkeypatch):
    for file in products.folder.rglob("*.json"):
        file.write_text("{")
    assert refusal(name=products.path).startswith(f"{products.path}: cannot be read")
    for module in ("deltalake", "pyiceberg.table"):
        monkeypatch.setitem(sys.modules, module, None)
    for module in ("delta", "iceberg"):
        monkeypatch.delitem(sys.modules, f"ordeq_integrity.files.{module}", raising=False)
    assert "pip install 'ordeq-integrity[lake]'" in refusal(name=products.path)


def edit_log(folder, change):
    """Change each action of the table's first commit."""
    log = folder / "_delta_log/00000000000000000000.json"
    actions = [json.loads(line) for line in log.read_text().splitlines()]
    for action in actions:
        change(*next(iter(action.items())))
    log.write_text("\n".join(map(json.dumps, actions)))


def with_features(*features):
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": features, "writerFeatures": features}
    return lambda kind, action: kind == "protocol" and action.update(protocol)


def deletion_vector(rows):
    """An inline vector, as Delta's protocol defines it: a 64-bit Roaring bitmap in Z85."""
    bitmap = struct.pack(f"<IQIIIHHI{len(rows)}H", 1681511377, 1, 0, 12346, 1, 0, len(rows) - 1, 16, *rows)
    letters = f"{string.digits}{string.ascii_letters}.-:+=^!/*?&<>()[]{{}}@%$#"
    words = struct.iter_unpack(">I", bitmap + bytes(-len(bitmap) % 4))
    text = "".join(letters[word // 85**power % 85] for (word,) in words for power in range(4, -1, -1))
    return {"storageType": "i", "pathOrInlineDv": text, "sizeInBytes": len(bitmap), "cardinality": len(rows)}


@pytest.mark.parametrize("name", ["plain", "My Data", "données"])
def test_deleted_rows_stay_deleted_under_any_folder(tmp_path, name):
    (table := Delta(tmp_path / name)).append(rows("P1", "P2", "P3", "P4"))
    edit_log(table.folder, with_features("deletionVectors"))
    edit_log(table.folder, lambda kind, action: kind == "add" and action.update(deletionVector=deletion_vector([0, 2])))
    assert keys_in(table.path) == ["P2", "P4"]


def test_partition_values_come_from_the_log(tmp_path):
    (table := Delta(tmp_path)).append(rows("P1"))
    (folder,) = table.folder.glob("shelf=*")
    folder.rename(table.folder / "x7")
    edit_log(table.folder, lambda kind, add: kind == "add" and add.update(path=f"x7/{add['path'].split('/')[1]}"))
    assert Table(path=table.path).load().collect().rows() == [("P1", "a b%")]


@pytest.mark.parametrize("feature", ["v2Checkpoint", "vacuumProtocolCheck"])
def test_features_of_the_log_do_not_matter(tmp_path, feature):
    (table := Delta(tmp_path)).append(rows("P1"))
    edit_log(table.folder, with_features(feature))
    assert keys_in(table.path) == ["P1"]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (with_features("typeWidening"), "typeWidening"),
        (lambda kind, action: kind == "add" and action.update(path="http://127.0.0.1:9/a.parquet"), "shallow clone"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(tmp_path, refusal, change, said):
    (table := Delta(tmp_path)).append(rows("P1"))
    edit_log(table.folder, change)
    assert said in refusal(name=table.path)


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"file_path": "http://127.0.0.1:9/a.parquet"}, "not the store that its path names"),
        ({"content": DataFileContent.EQUALITY_DELETES}, "equality deletes"),
    ],
)
def test_iceberg_files_that_cannot_be_read_are_refused_before_any_request(tmp_path, refusal, fields, said):
    (table := Iceberg(tmp_path)).append(rows("P1"))
    given = {"file_path": str(tmp_path / "a.parquet"), "content": DataFileContent.DATA} | fields
    file = DataFile.from_args(file_format="PARQUET", partition=Record(), record_count=1, file_size_in_bytes=1, **given)
    with table.table.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
        append.append_data_file(file)
    assert said in refusal(name=table.path)


def test_compressed_iceberg_metadata_is_read_and_a_moved_table_is_named(tmp_path, refusal):
    (table := Iceberg(tmp_path / "lake")).append(rows("P1"))
    (table.folder / "metadata/v3.metadata.json.gz").write_bytes(gzip.compress(table.path.read_bytes()))
    table.write_hint("3")
    assert keys_in(table.folder) == keys_in(table.folder / "metadata/v3.metadata.json.gz") == ["P1"]
    assert "a table that was moved" in refusal(name=table.folder.rename(tmp_path / "moved"))


def test_a_later_run_opens_no_old_file(products):
    def checked():
        child, parent = Table(path=products.path), Input(pl.DataFrame({"product_id": ["P1", "P2", "P3"]}))
        key = ForeignKey(child, parent, on="product_id", on_orphans="warn")
        return run(node(lambda rows: None, inputs=child), checks=key)[0]

    products.append(rows("P9"))
    assert [(each.rows_scanned, each.orphan_count) for each in (checked(), checked())] == [(4, 1), (1, 1)]
    products.delete("P9")
    old = list(products.folder.rglob("*.parquet"))
    products.append(rows("P1"))
    for file in old:
        file.write_bytes(b"")
    assert (checked().rows_scanned, checked().total_child_rows) == (1, 4)


def test_a_column_that_is_dropped_and_added_again_is_checked_again(tmp_path):
    def orphans():
        child = Table(path=table.path)
        key = ForeignKey(child, Input(pl.DataFrame({"shelf": ["a b%"]})), on="shelf", on_orphans="warn", name="fk")
        return run(node(lambda rows: None, inputs=child), checks=key)[0].orphan_count

    (table := Iceberg(tmp_path)).append(rows("P1"))
    assert orphans() == 0
    table.table.update_schema().delete_column("shelf").commit()
    table.append(rows("P2"))
    assert orphans() == 1
