"""Stores written in format 1. Never regenerate them: every release must open them."""

import json
import zipfile
from pathlib import Path

import pytest

from langmem_tools import MemoryEngine, admin
from langmem_tools.langchain import MemoryStore
from tests.support import contents, files_holding

ARCHIVE = Path(__file__).with_name("format-1.zip")
IDS = {"tenant_id": "acme", "user_id": "ann", "workspace_id": "shop", "team_id": "core"}
CHAT = [
    {"role": "user", "content": "I adopted a greyhound"},
    {"role": "assistant", "content": "A turn that was erased"},
    {"role": "user", "content": "She is called Pixel", "id": "m3"},
]


def as_json(records):
    return [record.model_dump(mode="json") for record in records]


@pytest.mark.parametrize(("name", "key"), [("plain", None), ("encrypted", "correct horse")])
def test_it_opens_whole_and_takes_writes(tmp_path, name, key):
    with zipfile.ZipFile(ARCHIVE) as archive:
        archive.extractall(tmp_path)
    folder, expected = tmp_path / name, json.loads((tmp_path / f"{name}.json").read_bytes())

    report = admin.repair(folder, encryption_key=key, dry_run=True)
    assert (report.reembedded, report.set_aside) == ([], [])
    with MemoryEngine(folder, encryption_key=key, **IDS) as memory:
        records = memory.list_memories(limit=None)
        for stored, written in zip(as_json(records), expected["memories"], strict=True):
            assert written.items() <= stored.items()
        (home,) = [record for record in records if record.topic == "home city"]
        assert contents(memory.history(home.id)) == ["Lives in Paris"]
        assert contents(memory.search("nut allergy"))[0] == "Allergic to peanuts"
        assert contents(memory.bind(user_id="bob").list_memories()) == ["Plays the oboe"]
        assert MemoryStore(engine=memory).get(("notes", "ann"), "k").value == {"text": "An item"}

        assert memory.save_conversation(CHAT, conversation_id="chat") == []
        assert memory.save("Lives in Oslo", topic="home city").status == "replaced"
        assert memory.erase_user() == len(records)
        assert files_holding(folder, "Lives in") == []
