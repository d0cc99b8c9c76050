"""Format 1 becomes the present format, whenever the upgrade is killed.

Release 0.1 wrote plans.zip with the cheap embedder, as ann, on 2025-03-14 at 12:00 UTC: "note 0" to
"note 599" between the events "Interview 0 is tomorrow" and "Interview 1 is tomorrow"; then "Lives
in Paris" and, 30 days on, "Lives in Rome" under one topic.
"""

import json
import os
import zipfile
from datetime import UTC, datetime
from pathlib import Path

import pytest

from langmem_tools.storage.chroma.backend import Backend
from tests.storage.crashes import PROCESSES, open_engine
from tests.support import contents


def open_and_die(folder, writes):
    put = Backend.put

    def put_or_die(collection, rows):
        if not writes:
            os._exit(9)
        writes.pop()
        put(collection, rows)

    Backend.put = put_or_die
    open_engine(folder)


@pytest.mark.parametrize("writes", range(4))
def test_an_upgrade_that_is_killed_is_finished_by_the_next_opening(folder, writes):
    with zipfile.ZipFile(Path(__file__).parent / "release-0.1" / "plans.zip") as archive:
        archive.extractall(folder)
    process = PROCESSES.Process(target=open_and_die, args=(folder, [None] * writes))
    process.start()
    process.join()
    assert process.exitcode == (9 if writes < 3 else 0)
    # From its first step on, release 0.1 refuses the folder.
    assert json.loads((folder / "langmem-tools.json").read_text()) == {"format": 3}
    with open_engine(folder) as memory:
        assert memory.count() == 603
        plans = [(one.due_at, one.valid_until) for one in memory.list_memories(types="event")]
        assert plans == [(datetime(2025, 3, 15, tzinfo=UTC), datetime(2025, 3, 16, tzinfo=UTC))] * 2
        assert "Lives in Paris" in contents(memory.list_memories(as_of="2025-04-01", limit=None))
        assert memory.list_memories(limit=1)[0].valid_from == datetime(2025, 4, 13, 12, tzinfo=UTC)
