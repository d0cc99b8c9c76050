import itertools
import os
import sys

import pytest

from langmem_tools.storage.chroma import folder as folder_module
from tests.storage.crashes import AIMS, Crashes, open_engine
from tests.support import contents, files_holding


@pytest.mark.parametrize("can_delete_open_files", [True, False], ids=["posix", "as on windows"])
def test_the_next_open_recovers_from_a_kill_at_any_moment(
    tmp_path, monkeypatch, can_delete_open_files
):
    monkeypatch.setattr(folder_module, "CAN_DELETE_OPEN_FILES", can_delete_open_files)
    crashes = Crashes(tmp_path, seed=0)
    for aim in AIMS:
        crashes.kill_and_check(aim)
    assert crashes.totals["kills that left work unfinished"] > 0


@pytest.mark.parametrize("damaged", ["*/index_metadata.pickle", "*/header.bin", "*.state"])
def test_a_torn_file_with_no_crash_on_record_loses_nothing(folder, damaged):
    with open_engine(folder) as memory:
        memory.save_many(f"note {number}" for number in range(250))
    (path,) = folder.glob(damaged)
    path.write_bytes(path.read_bytes()[:20])
    with open_engine(folder) as memory:
        memory.save("one more")
        assert memory.count() == 251


# An interrupt is tried at every so many function calls.
STRIDE = 3 if os.getenv("LONG_RUN") else 19


def interrupted(action, at_call):
    """Runs an action with a KeyboardInterrupt at the nth function call within this package."""
    calls = itertools.count()

    def trace(frame, event, arg):
        if (
            frame.f_globals.get("__name__", "").startswith("langmem_tools")
            and next(calls) == at_call
        ):
            raise KeyboardInterrupt

    sys.settrace(trace)
    try:
        action()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
    return False


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("verb", ["save", "delete"])
def test_ctrl_c_leaves_the_engine_usable(folder, verb):
    with open_engine(folder, timeout=5) as memory:
        for at_call in itertools.count(0, STRIDE):
            id = memory.save(f"kept {at_call}").memory.id
            doomed = memory.save(f"doomed {at_call}!").memory.id
            argument = {"save": f"interrupted {at_call}", "delete": doomed}[verb]
            if not interrupted(lambda: getattr(memory, verb)(argument), at_call):  # noqa: B023
                break
            assert memory.search(f"kept {at_call}")[0].memory.id == id
        seen = contents(memory.list_memories(limit=None))
    assert at_call > 20
    with open_engine(folder) as memory:
        assert sorted(contents(memory.list_memories(limit=None))) == sorted(seen)
    for text in (f"doomed {number}!" for number in range(0, at_call, STRIDE)):
        assert bool(files_holding(folder, text)) == (text in seen)
