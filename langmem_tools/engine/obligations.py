"""The open obligations that a save says are done."""

from collections.abc import Iterator, Sequence

from langmem_tools.domain.entry import Entry, searchable_text
from langmem_tools.domain.obligations import is_owed
from langmem_tools.language.due import meets, tells_of_a_deed
from langmem_tools.language.words import terms
from langmem_tools.ranking.table import Candidates

_MAX_LINKED = 3
# A word that more memories hold says little about which of them is meant.
_MAX_HOLDERS = 200


def met_by(new: Entry, stored: Candidates, batch: Sequence[Entry]) -> list[tuple[Entry, bool]]:
    """The obligations that a new memory may meet, and whether it surely does.

    `batch` holds the memories that are saved along with it. It is sure of one obligation at most.
    """
    statement, since = searchable_text(new.record), new.record.valid_from
    if not tells_of_a_deed(statement) or is_owed(new.record.content, "fact"):
        return []
    earlier = {old.address: old for old in (*_sharing_a_word(statement, stored), *batch)}
    verdicts = [
        (old, verdict)
        for old in earlier.values()
        if old.address != new.address and old.record.valid_from <= since
        if not old.has_ended(since) and _is_one_off(old)
        if (verdict := meets(statement, searchable_text(old.record)))
    ]
    done = [old for old, verdict in verdicts if verdict == "done"]
    if len({old.fact_id for old in done}) == 1:
        return [(done[0], True)]
    return [(old, False) for old in done or [old for old, _ in verdicts]][-_MAX_LINKED:]


def _sharing_a_word(statement: str, stored: Candidates) -> Iterator[Entry]:
    holders = (stored.with_term(term)[-_MAX_HOLDERS:].tolist() for term in terms(statement))
    return (stored.entries[slot] for slot in sorted(set().union(*holders)))


def _is_one_off(entry: Entry) -> bool:
    """A rule such as "rent is due on the 1st" has no date, and no payment ends it."""
    record = entry.record
    is_single = record.due_at is not None or record.type == "commitment"
    return is_single and is_owed(record.content, record.type)
