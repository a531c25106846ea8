"""Proposals as the text of a checks module."""

from collections.abc import Sequence

from ordeq_integrity.discover.proposals import Proposal
from ordeq_integrity.discover.tables import identifier


def checks_file(proposals: Sequence[Proposal]) -> str:
    if not proposals:
        return '"""ordeq-integrity discover found no foreign keys."""\n'
    tables = list(dict.fromkeys(table for proposal in proposals for table in (proposal.child, proposal.parent)))
    imports = sorted({f"import {table.imported}" for table in tables if table.imported})
    definitions = sorted(table.definition for table in tables if table.definition)
    blocks = [
        '"""Foreign keys proposed by ordeq-integrity discover. Review them before relying on them."""',
        "\n".join([*imports, f"from ordeq_integrity import ForeignKey{', Table' if definitions else ''}"]),
        "\n".join(definitions),
    ]
    taken = {table.expression.partition(".")[0] for table in tables}
    for proposal in proposals:
        (on,), (parent_on,) = proposal.result.on, proposal.result.parent_on
        options = f"on={on!r}" + ("" if parent_on == on else f", parent_on={parent_on!r}")
        blocks.append(
            f"# {'; '.join(proposal.evidence)}\n"
            f"{identifier(proposal.result.name, taken)} = "
            f"ForeignKey({proposal.child.expression}, {proposal.parent.expression}, {options})"
        )
    return "\n\n".join(filter(None, blocks)) + "\n"
