"""Runs a stored check on freshly loaded tables."""

from dataclasses import replace

from ordeq_integrity.declare.describe import blank_result
from ordeq_integrity.declare.rule import Rule
from ordeq_integrity.evaluate.evaluator import evaluate
from ordeq_integrity.evaluate.task import Outcome, Task
from ordeq_integrity.pipeline.catalogs import Catalog
from ordeq_integrity.pipeline.loading import load_source
from ordeq_integrity.record.history_writer import add_run
from ordeq_integrity.record.recorder import Recorder
from ordeq_integrity.record.stored_checks import Definition, StoredCheck
from ordeq_integrity.result import Result
from ordeq_integrity.server.errors import invalid
from ordeq_integrity.server.store import Store
from ordeq_integrity.text import cause_of


def execute(check: StoredCheck, store: Store) -> Result:
    paths = (check.definition.child_table_path, check.definition.parent_table_path)
    rule, names = Rule(**check.definition.rule_options()), [path.rpartition(".")[2] for path in paths]
    try:
        child, parent = (load_source(name, store.catalog.find(path)) for name, path in zip(names, paths, strict=True))
        task = Task(check.id, rule, child, [parent])
        outcome = evaluate([task]).outcomes[task]
    except Exception as error:
        outcome = Outcome.of_error(blank_result(check.id, rule, names[0], names[1:]), error)
    outcome = replace(outcome, result=replace(outcome.result, catalog=check.catalog, stored=True))
    recorder = Recorder(store.folder)
    store.folder.forget(check.id)
    return add_run(store.folder, [recorder.save_findings(recorder.save_orphans(outcome))])[0]


def refuse_unknown_names(definition: Definition, catalog: Catalog) -> None:
    for role in ("child", "parent"):
        field = f"{role}_table_path"
        try:
            source = load_source(getattr(definition, field), catalog.find(getattr(definition, field)))
            field = f"{role}_column_name" if source.columns else field
            source.use([getattr(definition, f"{role}_column_name")], as_parent=False, filtered=False)
        except Exception as error:
            raise invalid(field, cause_of(error)) from error
