"""Writes stores, exports and tokens with whichever release is on the path, and what it read back.

    python -m tests.compatibility.write_samples tests/compatibility/release-0.1/samples.zip

Never write a release's samples again: every later release must open them as they are.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from langmem_tools import MemoryEngine, export_memories
from langmem_tools.langchain import MemoryStore
from langmem_tools.server import Tokens
from tests.support import Clock

KEYS = {"plain": None, "sealed": "correct horse"}
ANN = {
    "tenant_id": "acme",
    "user_id": "ann",
    "session_id": "monday",
    "workspace_id": "shop",
    "agent_id": "helper",
    "team_id": "core",
    "domain_id": "retail",
}
CALLERS = {
    "ann": ANN,
    "ann elsewhere": {"tenant_id": "acme", "user_id": "ann", "workspace_id": "garden"},
    "bob": {"tenant_id": "acme", "user_id": "bob", "team_id": "core"},
    "another ann": {"tenant_id": "globex", "user_id": "ann"},
    "nobody": {},
}
CHAT = [
    {"role": "user", "content": "I adopted a greyhound"},
    {"role": "assistant", "content": "A turn that was erased"},
    {"role": "user", "content": "She is called Pixel", "id": "m3"},
]
EXPORTS = ("memories.jsonl", "memories.json", "markdown")


def fill(engine, clock):
    ann = engine.bind(**ANN)
    for city in ("Paris", "Lyon", "Rome"):
        ann.save(f"Lives in {city}", topic="home city", scope="user", tags=["place"])
        clock.advance(days=1)
    for scope in ("session", "workspace", "agent", "team", "domain", "tenant"):
        ann.save(f"The {scope} colour is teal", scope=scope)
    ann.save("Allergic to peanuts", scope="user", type="constraint", pinned=True)
    ann.save("Allergic to peanuts", scope="user", type="constraint")
    ann.save(
        'Zoë said: "早上好" 🙂\nand left',
        type="observation",
        description="A greeting",
        subject="Zoë",
        source="chat",
        tags=["a", "b c"],
        metadata={"n": 2, "x": 1.5, "none": None, "deep": {"list": [True, "é"]}},
    )
    ann.save(" ".join(f"Shelf {n} holds jam." for n in range(150)) + " The safe is in the attic.")
    ann.save("The door code changes soon", ttl=3600)
    ann.delete(ann.save("A memory that was erased").memory.id)
    turns = ann.save_conversation(CHAT, conversation_id="chat")
    ann.delete(turns[1].id)
    ann.search("nut allergy")
    engine.bind(**CALLERS["ann elsewhere"]).save("The roses need pruning")
    engine.bind(**CALLERS["bob"]).save("Plays the oboe")
    engine.bind(**CALLERS["bob"]).save("Stand-up is at nine", scope="team")
    engine.bind(**CALLERS["another ann"]).save("Collects stamps")
    engine.save("Belongs to the default user")

    items = item_store(engine)
    items.put(("notes", "ann"), "k", {"text": "Prefers window seats", "n": 1})
    items.put(("notes", "ann", "work"), "unindexed", {"list": [1, None]}, index=False)
    items.put(("notes", "bob"), "brief", {"text": "Parked on level three"}, ttl=60)


def item_store(engine):
    return MemoryStore(engine.bind(tenant_id="acme"), namespace_to_user=lambda parts: parts[1])


def read_memories(engine):
    """Each memory by its id, with its earlier versions before it."""
    return {
        record.id: [v.model_dump(mode="json") for v in [*engine.history(record.id), record]]
        for record in engine.list_memories(limit=None)
    }


def read_items(engine):
    found = item_store(engine).search((), limit=100, refresh_ttl=False)
    return sorted((item.dict() for item in found), key=lambda item: item["key"])


def write_store(folder, key):
    clock = Clock()
    with MemoryEngine(folder, encryption_key=key, clock=clock) as engine:
        fill(engine, clock)
        token = Tokens(folder / "tokens").create(
            **CALLERS["bob"], name="laptop", writable_scopes=["user", "team"]
        )
        seen = {
            "now": clock.now.isoformat(),
            "memories": {name: read_memories(engine.bind(**ids)) for name, ids in CALLERS.items()},
            "items": read_items(engine),
            "token": token,
        }
        if key is None:
            for name in EXPORTS:
                export_memories(engine.bind(**ANN), folder.with_name(name))
    folder.with_suffix(".seen.json").write_text(json.dumps(seen, indent=1), encoding="utf-8")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for name, key in KEYS.items():
            write_store(Path(scratch, name), key)
        shutil.make_archive(sys.argv[1].removesuffix(".zip"), "zip", scratch)
