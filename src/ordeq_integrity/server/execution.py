"""Runs a stored check on freshly loaded tables."""

from dataclasses import replace

from ordeq_integrity.declare.declaration import declaration_of
from ordeq_integrity.declare.rule import Rule
from ordeq_integrity.measure.source import Check
from ordeq_integrity.pipeline.catalogs import Catalog
from ordeq_integrity.pipeline.loading import load_source
from ordeq_integrity.result import Result
from ordeq_integrity.runs import Run
from ordeq_integrity.sequence import evaluate_alone
from ordeq_integrity.server.asset import Asset
from ordeq_integrity.server.errors import invalid
from ordeq_integrity.store.recorder import Recorder
from ordeq_integrity.store.stored_checks import Definition, StoredCheck
from ordeq_integrity.text import cause_of


def execute(check: StoredCheck, asset: Asset) -> Result:
    paths = (check.definition.child_table_path, check.definition.parent_table_path)
    rule, names = Rule(name=check.id, **check.definition.rule_options()), [path.rpartition(".")[2] for path in paths]
    declared = replace(
        declaration_of(rule, names[0], names[1:], refers_to_itself=False), catalog=check.catalog, stored=True
    )

    def load() -> Check:
        child, parent = (load_source(name, asset.catalog.find(path)) for name, path in zip(names, paths, strict=True))
        return Check(rule, child, [parent], declared)

    return evaluate_alone(load, Recorder(asset.folder, Run.new(kind="server", results=[Result.of(declared)])))


def refuse_unknown_names(definition: Definition, catalog: Catalog) -> None:
    for role in ("child", "parent"):
        field = f"{role}_table_path"
        try:
            source = load_source(getattr(definition, field), catalog.find(getattr(definition, field)))
            field = f"{role}_column_name" if source.adapter.columns else field
            source.position(getattr(definition, f"{role}_column_name"))
        except Exception as error:
            raise invalid(field, cause_of(error)) from error
