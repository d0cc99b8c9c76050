"""What each release stored opens whole. `write_samples.py` wrote it."""

import json
import zipfile
from datetime import datetime
from pathlib import Path

import pytest

from langmem_tools import ConfigurationError, MemoryEngine, admin, import_memories
from langmem_tools.server import Tokens, create_app
from tests.compatibility.write_samples import (
    ANN,
    CALLERS,
    CAT,
    CHAT,
    DAN,
    EXPORTS,
    IN_REDIS,
    STORES,
    item_store,
    key_of,
    load_keys,
    read_items,
    read_memories,
)
from tests.server.support import client, serving
from tests.support import contents, files_holding

SAMPLES = [("0.1", "plain"), ("0.1", "sealed"), *(("0.2", name) for name in STORES)]
every_store = pytest.mark.parametrize(("release", "name"), SAMPLES)
every_release = pytest.mark.parametrize("release", ["0.1", "0.2"])


@pytest.fixture
def samples(tmp_path, release):
    with zipfile.ZipFile(Path(__file__).parent / f"release-{release}" / "samples.zip") as archive:
        archive.extractall(tmp_path / "samples")
    return tmp_path / "samples"


@pytest.fixture
def seen(samples, name, clock):
    """What the release read back from the store, at the time to which this sets the clock."""
    seen = json.loads((samples / f"{name}.seen.json").read_bytes())
    clock.now = datetime.fromisoformat(seen["now"])
    return seen


@pytest.fixture
def store(samples, name, request):
    """The arguments that open the sample, once its servers hold it."""
    arguments = {"location": samples / name, "encryption_key": key_of(name)}
    if name.startswith("postgres"):
        postgres = request.getfixturevalue("postgres")
        url = arguments["location"] = postgres.new_database()
        postgres.run("psql", "--set=ON_ERROR_STOP=1", f"--file={samples / name}.sql", url)
    if name.startswith("redis"):
        url = request.getfixturevalue("redis_url")
        load_keys(url, (samples / f"{name}.keys.json").read_bytes())
        arguments["scope_stores"] = dict.fromkeys(IN_REDIS, url)
    return arguments


@pytest.fixture
def reopen(store, seen, clock):
    return lambda: MemoryEngine(**store, clock=clock)


def assert_whole(found, released):
    """The same memories and versions, with every released field. Later fields may join them."""
    assert found.keys() == released.keys()
    for id, versions in released.items():
        for now, then in zip(found[id], versions, strict=True):
            assert {field: now[field] for field in then} == then


@every_store
def test_every_caller_sees_what_they_saw(reopen, seen):
    # The second opening finds whatever the first one did to the files.
    for _ in range(2):
        with reopen() as engine:
            for caller, ids in CALLERS.items():
                assert_whole(read_memories(engine.bind(**ids)), seen["memories"][caller])
            assert read_items(engine) == seen["items"]


@every_store
def test_it_is_searched_and_written_to(reopen, store, samples, name, clock):
    report = admin.repair(**store, dry_run=True)
    assert (report.reembedded, report.set_aside) == ([], [])
    with reopen() as engine:
        ann, items = engine.bind(**ANN), item_store(engine)
        assert contents(ann.search("nut allergy"))[0] == "Allergic to peanuts"
        assert contents(ann.search("where is the safe?"))[0].endswith("in the attic.")
        assert ann.count(where={"n": {"$gte": 2}}, tags=["b c"], subject="zoë") == 1
        assert items.search(("notes",), query="where to sit on a plane")[0].key == "k"
        assert ("notes", "ann", "work") in items.list_namespaces()

        # The ledger knows all three turns, the erased one too.
        assert ann.save_conversation(CHAT, conversation_id="chat") == []
        longer = [*CHAT, {"role": "user", "content": "She sleeps all day"}]
        assert contents(ann.save_conversation(longer, conversation_id="chat")) == [
            "She sleeps all day"
        ]
        assert ann.save("The team colour is teal", scope="team").status == "duplicate"
        home = ann.save("Lives in Oslo", topic="home city", scope="user").memory
        cities = [text.split()[-1] for text in contents(ann.history(home.id))]
        assert cities == ["Paris", "Lyon", "Rome"]

        clock.advance(hours=2)
        assert "The door code changes soon" not in contents(ann.list_memories(limit=None))
        assert items.get(("notes", "bob"), "brief") is None

        ann.erase_user()
        assert contents(ann.list_memories()) == ["Stand-up is at nine"]
        assert engine.bind(**CALLERS["ann elsewhere"]).count() == 0
        assert engine.bind(**CALLERS["another ann"]).count() == 1
        assert items.search(("notes",)) == []
        assert files_holding(samples / name, "Lives in") == []


@every_store
def test_its_token_still_opens_the_server(reopen, samples, name, seen):
    def tokens(engine):
        return Tokens.in_store(engine) if "postgres" in name else Tokens(samples / name / "tokens")

    with (
        reopen() as engine,
        serving(create_app(engine, tokens(engine))) as url,
        client(url, seen["token"]) as api,
    ):
        me = api.get("/me").json()
        assert (me["user_id"], me["writable_scopes"]) == ("bob", ["user", "team"])
        found = api.post("/search", json={"query": "which instrument do I play?"}).json()
        assert found[0]["memory"]["content"] == "Plays the oboe"


@pytest.mark.parametrize(("release", "name"), [("0.2", "plain"), ("0.2", "postgres-sealed")])
def test_a_private_version_that_it_shared_is_private_again(reopen):
    with reopen() as engine:
        (shared,) = engine.bind(**DAN).list_memories()
        assert engine.bind(**DAN).history(shared.id) == []
        assert contents(engine.bind(**CAT).history(shared.id)) == ["Away in May, for surgery"]


@every_release
@pytest.mark.parametrize("key", [None, "wrong horse"])
def test_the_sealed_store_needs_its_key(samples, key):
    with pytest.raises(ConfigurationError, match="key"):
        MemoryEngine(samples / "sealed", encryption_key=key)


@every_release
@pytest.mark.parametrize("name", ["plain"])
@pytest.mark.parametrize("export", EXPORTS)
def test_its_exports_import_whole(samples, seen, clock, export):
    released = seen["memories"]["ann"]
    with MemoryEngine(":memory:", clock=clock, **ANN) as engine:
        import_memories(engine, samples / export, keep_owners=True)
        found = read_memories(engine)
        if export == "markdown":
            # A Markdown folder holds no history.
            released = {id: versions[-1:] for id, versions in released.items()}
        else:
            assert engine.save_conversation(CHAT[:1], conversation_id="chat") == []
        assert_whole(found, released)
