"""Writes stores, exports and tokens with whichever release is on the path, and what it read back.

    python -m tests.compatibility.write_samples tests/compatibility/release-0.2/samples.zip

Never write a release's samples again: every later release must open them as they are.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import redis

from langmem_tools import MemoryEngine, export_memories
from langmem_tools.langchain import MemoryStore
from langmem_tools.server import Tokens
from tests.servers import Postgres, Redis
from tests.support import Clock

KEY = "correct horse"
# A dump stands for a store on PostgreSQL, and a folder with a dump of keys for one with Redis.
STORES = ("plain", "sealed", "postgres", "postgres-sealed", "redis", "redis-sealed")
IN_REDIS = ("session", "workspace", "user")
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
# Cat has shared a memory with her team, after editing it in private.
CAT, DAN = ({"tenant_id": "initech", "user_id": id, "team_id": "hr"} for id in ("cat", "dan"))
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

    ann.save("Works at Acme", scope="user", valid_from="2020-01-01")
    assert ann.save("Left Acme and now works at Initech", scope="user").superseded
    ann.save("Drank oolong", valid_from="2021-01-01", valid_until="2022-01-01")
    assert ann.save("The dentist appointment is tomorrow at 3pm", type="event").memory.due_at
    cat = engine.bind(**CAT)
    id = cat.save("Away in May, for surgery").memory.id
    cat.update(id, "Away in May")
    cat.update(id, scope="team")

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


def key_of(name):
    return KEY if name.endswith("sealed") else None


def write_store(folder, location, scope_stores=None):
    clock, options = Clock(), {"encryption_key": key_of(folder.name), "scope_stores": scope_stores}
    with MemoryEngine(location, clock=clock, **options) as engine:
        fill(engine, clock)
        tokens = Tokens(folder / "tokens") if location == folder else Tokens.in_store(engine)
        token = tokens.create(**CALLERS["bob"], name="laptop", writable_scopes=["user", "team"])
        seen = {
            "now": clock.now.isoformat(),
            "memories": {name: read_memories(engine.bind(**ids)) for name, ids in CALLERS.items()},
            "items": read_items(engine),
            "token": token,
        }
        if folder.name == "plain":
            for name in EXPORTS:
                export_memories(engine.bind(**ANN), folder.with_name(name))
    folder.with_suffix(".seen.json").write_text(json.dumps(seen, indent=1), encoding="utf-8")


def dump_keys(url):
    """Every key with its TTL and its value, as JSON, which any version of Redis can take in."""
    with redis.Redis.from_url(url, decode_responses=True) as client:
        read = {
            "hash": client.hgetall,
            "set": lambda key: sorted(client.smembers(key)),
            "zset": lambda key: dict(client.zrange(key, 0, -1, withscores=True)),
        }
        kinds = {key: client.type(key) for key in client.scan_iter()}
        return json.dumps([[k, kind, client.pttl(k), read[kind](k)] for k, kind in kinds.items()])


def load_keys(url, dump):
    with redis.Redis.from_url(url) as client:
        write = {
            "hash": lambda key, fields: client.hset(key, mapping=fields),
            "set": lambda key, members: client.sadd(key, *members),
            "zset": client.zadd,
        }
        for key, kind, ttl, value in json.loads(dump):
            client.delete(key)
            write[kind](key, value)
            if ttl > 0:
                client.pexpire(key, ttl)


def write_sample(folder):
    if folder.name.startswith("postgres"):
        with Postgres() as server:
            write_store(folder, server.url)
            dump = server.run("pg_dump", "--schema=langmem_tools", server.url)
        folder.with_suffix(".sql").write_bytes(dump)
    elif folder.name.startswith("redis"):
        with Redis() as server:
            write_store(folder, folder, dict.fromkeys(IN_REDIS, server.url))
            folder.with_suffix(".keys.json").write_text(dump_keys(server.url), encoding="utf-8")
    else:
        write_store(folder, folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for name in STORES:
            write_sample(Path(scratch, name))
        shutil.make_archive(sys.argv[1].removesuffix(".zip"), "zip", scratch)
