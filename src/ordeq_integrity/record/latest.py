"""Each check's latest result, from the history and the latest run together."""

import logging

from ordeq_integrity.record.database import HistoryError
from ordeq_integrity.record.folder import ResultsFolder
from ordeq_integrity.record.history import History
from ordeq_integrity.result import Result

logger = logging.getLogger("ordeq_integrity")


def latest_results(folder: ResultsFolder) -> list[Result]:
    """Either source may be missing: the history can be off, and the server writes nothing else."""
    try:
        latest = {result.name: result for result in History(folder.path).latest()}
    except HistoryError as error:
        logger.warning("Only the latest run is shown: %s", error)
        latest = {}
    for result in folder.read_latest() if folder.latest.exists() or not latest else ():
        known = latest.get(result.name)
        if result.stored and known is None and latest:
            # It has been deleted or switched off since.
            continue
        if known is None or (result.status != "skipped" and result.checked_at >= known.checked_at):
            latest[result.name] = result
    return list(latest.values())
