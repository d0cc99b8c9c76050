"""ChatGPT's and Claude's exports."""

import json
import shutil
import tracemalloc
from datetime import UTC, datetime

import pytest

from langmem_tools import InvalidInputError, MemoryEngine, export_memories, import_memories
from langmem_tools.transfer import files, writing
from tests.stores import arguments_for
from tests.support import cheap_embedder, contents
from tests.transfer.chats import (
    CLAUDE_ROOT,
    MARCH_1,
    chatgpt,
    claude,
    claude_message,
    node,
    tree,
    zipped,
)

SECRET = "My key is sk-ant-" + "a1B2c3D4" * 6


@pytest.fixture
def load(ann, write):
    def load(*conversations, **options):
        return import_memories(
            ann, write("conversations.json", json.dumps(conversations)), **options
        )

    return load


def turns(engine):
    return [(one.subject, one.content) for one in reversed(engine.list_memories(limit=None))]


def test_chatgpt_gives_what_was_on_screen_in_the_kept_branch(ann, load):
    picture = {"content_type": "image_asset_pointer", "asset_pointer": "file-service://1"}
    voice = {"content_type": "audio_transcription", "text": "I live in Lyon"}
    hidden = {"is_visually_hidden_from_conversation": True}
    answer = 'Try \ue200entity\ue202["city","Annecy",0]\ue201. \ue200cite\ue202turn0search1\ue201'
    branched = tree(
        "c1",
        node("rules", "root", "user", "Custom instructions", metadata=hidden),
        node("typo", "rules", "user", "I live in Lion", time=MARCH_1),
        node("asked", "rules", "user", picture, voice, time=MARCH_1 + 10),
        node("thought", "asked", "assistant", content={"content_type": "thoughts", "thoughts": []}),
        node("call", "thought", "assistant", "search('Lyon')", recipient="web"),
        node("result", "call", "tool", "Results"),
        node("answer", "result", "assistant", answer, time=MARCH_1 + 20),
        node("dropped", "typo", "assistant", "Where is Lion?", time=MARCH_1 + 5),
        current_node="answer",
    )
    assert load(branched).created == 2
    assert turns(ann) == [("user", "I live in Lyon"), ("assistant", "Try Annecy.")]
    first = ann.list_memories()[1]
    assert first.created_at == datetime(2025, 3, 1, 9, 0, 10, tzinfo=UTC)
    assert (first.type, first.metadata) == ("message", {"title": "A chat"})
    assert load(branched | {"current_node": None}).unchanged == 2


def test_claude_gives_the_text_of_the_last_branch(ann, load):
    blocks = [
        {"type": "thinking", "thinking": "Hmm"},
        {"type": "tool_use", "name": "web_search"},
        {"type": "text", "text": "Annecy is near"},
    ]
    branched = claude(
        "c1",
        claude_message("typo", CLAUDE_ROOT, "human", "I live in Lion", 0),
        claude_message("dropped", "typo", "assistant", "Where is Lion?", 1),
        claude_message("asked", CLAUDE_ROOT, "human", "I live in Lyon", 2),
        claude_message("answer", "asked", "assistant", "A placeholder", 3, content=blocks),
    )
    old = [
        claude_message(id, None, "human", f"An old export, {id}", minute, content=[])
        for id, minute in [("one", 4), ("two", 5)]
    ]
    assert load(branched, claude("c2", *old)).created == 4
    assert turns(ann) == [
        ("user", "I live in Lyon"),
        ("assistant", "Annecy is near"),
        ("user", "An old export, one"),
        ("user", "An old export, two"),
    ]


def test_claudes_memories_give_one_for_each_point(ann, tmp_path):
    file = {"path": "/people/sarah.md", "updated_at": "2025-02-01T00:00:00Z"}
    memories = {
        "account_uuid": "account-1",
        "conversations_memory": "**Work**\n\nRuns a bakery.\n\nHires in May.\n\n"
        "**History**\n\n*Recent months*\n\nMoved to Lyon.",
        "project_memories": {"p1": "- Uses rye flour"},
        "memory_files": [file | {"content": "---\nname: sarah\n---\n- Is a vet"}],
    }
    path = zipped(tmp_path / "data.zip", {"memories.json": [memories], "users.json": [{}]})
    assert import_memories(ann, path).created == 5
    found = {one.content: one for one in ann.list_memories()}
    assert found.keys() == {
        "Work: Runs a bakery.",
        "Work: Hires in May.",
        "History > Recent months: Moved to Lyon.",
        "Uses rye flour",
        "sarah: Is a vet",
    }
    assert found["sarah: Is a vet"].created_at == datetime(2025, 2, 1, tzinfo=UTC)
    newer = zipped(tmp_path / "memories-000.zip", {"memories/account-1.json": memories})
    assert import_memories(ann, newer).unchanged == 5


def test_the_zip_and_its_folder_are_read_and_a_second_import_adds_nothing(ann, tmp_path):
    parts = {
        "conversations-000.json": [chatgpt("c1", "Yes", "Sure?", "Yes")],
        "conversations-001.json": [chatgpt("c2", "Yes")],
        "__MACOSX/._conversations-000.json": "\0",
        "chat.html": "<html>",
        "notes.md": "An attachment",
    }
    path = zipped(tmp_path / "export.zip", parts)
    assert (import_memories(ann, path, dry_run=True).created, ann.count()) == (4, 0)
    assert import_memories(ann, path).created == 4
    shutil.unpack_archive(path, tmp_path / "unpacked")
    for again in (path, tmp_path / "unpacked"):
        result = import_memories(ann, again)
        assert (result.created, result.unchanged, result.skipped) == (0, 4, [])
    assert ann.count() == 4


def test_a_later_export_adds_what_is_new_and_not_what_was_erased(ann, load, new_engine, tmp_path):
    said = ["I have asthma", "Noted", "I like jazz", "Try Monk"]
    load(chatgpt("c1", *said[:2]))
    ann.delete(ann.list_memories()[1].id)
    result = load(chatgpt("c1", *said))
    assert (result.created, result.unchanged) == (2, 1)
    assert "1 of its turns were erased" in result.skipped[0]
    assert [text for _, text in turns(ann)] == said[1:]

    export_memories(ann, tmp_path / "backup.jsonl")
    import_memories(other := new_engine(encryption_key="correct horse"), tmp_path / "backup.jsonl")
    assert import_memories(other, tmp_path / "conversations.json").unchanged == 3

    ann.clear("user")
    assert load(chatgpt("c1", *said)).created == ann.count() == 4


@pytest.mark.parametrize("kind", ["encrypted", "server", "postgres"])
def test_turns_are_imported_once_on_other_stores(kind, request, tmp_path):
    arguments = arguments_for(kind, request)
    if kind == "server":
        # The shared server's stores have the built-in embedder.
        arguments["tenant_id"] = request.getfixturevalue("tenant")
    else:
        arguments["embedder"] = cheap_embedder
    chats = [chatgpt(f"c{n}", f"Question {n}", "Answer") for n in range(55)]
    path = zipped(tmp_path / "export.zip", {"conversations.json": chats})
    with MemoryEngine(user_id="ann", **arguments) as ann:
        assert [import_memories(ann, path).created for _ in range(2)] == [110, 0]
        assert ann.count() == 110


def test_no_odd_conversation_blocks_the_rest(ann, load):
    loop = tree("loop", node("a", "b", "user", "In a loop"), node("b", "a", "user", "Still"))
    odd = [
        None,
        "text",
        {"title": "No mapping", "mapping": None},
        {"mapping": {"a": 1, "b": {"message": [], "parent": {}}}, "current_node": []},
        {"chat_messages": [None, 1, {"sender": "human", "content": [None]}]},
        tree("timeless", node("a", "root", "user", "When?", time="soon")),
        chatgpt("secret", SECRET, "I cannot keep that"),
        chatgpt("emoji", "Half an emoji \ud83d", title=None),
        chatgpt("long", "A long paragraph. " * 1000),
        loop,
    ]
    result = load(*odd, chatgpt("fine", "I like tea"))
    texts = contents(ann.list_memories(limit=None))
    assert {"I like tea", "I cannot keep that", "Half an emoji", "In a loop"} <= set(texts)
    assert sum(text.count("paragraph") for text in texts) == 1000
    assert len(result.skipped) == 5
    assert "conversation secret: content holds what looks like" in result.skipped[-1]
    assert "sk-ant" not in str(texts) + str(result)


def test_nothing_is_written_from_an_export_that_is_refused(ann, load, write, tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "_TURNS_IN_A_BATCH", 1)
    good = [chatgpt(f"c{n}", "I like tea") for n in range(3)]
    whole = zipped(tmp_path / "export.zip", {"conversations.json": good}).read_bytes()
    for path, cause in [
        (write("cut.json", json.dumps(good)[:-20]), "cut off"),
        (write("cut.zip", whole[:-30]), "incomplete"),
        (zipped(tmp_path / "book.xlsx", {"sheet.xml": ""}), "save a spreadsheet as CSV"),
    ]:
        with pytest.raises(InvalidInputError, match=cause):
            import_memories(ann, path)
    with pytest.raises(InvalidInputError, match="secrets are not stored"):
        load(*good, chatgpt("secret", SECRET), strict=True)
    assert ann.count() == 0


def test_a_teams_export_is_not_pooled(ann, load):
    chats = [
        claude(user, claude_message("m", CLAUDE_ROOT, "human", f"I am {user}", 0), account=user)
        for user in ("bob", "cy")
    ]
    with pytest.raises(InvalidInputError, match="several users"):
        load(*chats)
    assert (load(*chats, keep_owners=True).created, ann.count()) == (2, 0)
    assert turns(ann.bind(user_id="cy")) == [("user", "I am cy")]


def test_an_export_is_not_held_whole(ann, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_PIECE_CHARS", 10_000)
    bulky = [chatgpt(f"c{n}", f"Turn {n}", attachment="x" * 50_000) for n in range(200)]
    path = zipped(tmp_path / "export.zip", {"conversations.json": bulky})
    tracemalloc.start()
    try:
        assert import_memories(ann, path, dry_run=True).created == 200
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()
