"""Files as people and other programs really save them."""

import json
import re
from datetime import UTC, datetime

import pytest

from langmem_tools import InvalidInputError, import_memories
from langmem_tools.transfer import files
from langmem_tools.transfer.fields import read_date
from tests.support import contents

ROW = '{"content": "Café at 8", "topic": "coffee", "tags": ["a", "b"], "created_at": "2024-03-14"}'
NOTE = "---\nname: coffee\ntags: [a, b]\ncreated: 2024-03-14\n---\nCafé at 8\n"
SAVED_AS = {
    "BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-be"),
    "UTF-32": lambda text: text.encode("utf-32"),
    "blank lines": lambda text: "\n \n" + text.replace("\n", "\n\n"),
    "key case": lambda text: text.replace("tags", "Tags").replace("created", "CREATED"),
    "another date": lambda text: text.replace("2024-03-14", "March 14, 2024"),
}


def essence(engine):
    (record,) = engine.list_memories()
    return record.content, record.topic, record.tags, record.metadata, str(record.created_at.date())


@pytest.mark.parametrize(("name", "text"), [("a.jsonl", ROW + "\n"), ("a.md", NOTE)])
def test_how_a_file_was_saved_makes_no_difference(ann, write, name, text):
    for how, save in SAVED_AS.items():
        user = ann.bind(user_id=how)
        import_memories(user, write(name, save(text)))
        assert essence(user) == ("Café at 8", "coffee", ["a", "b"], {}, "2024-03-14"), how


def test_json_in_any_layout(ann, write):
    layouts = [
        f"[{ROW},]",
        json.dumps([json.loads(ROW)], indent=2),
        json.dumps(json.loads(ROW), indent=2),
        f"```json\n// exported by hand\n{ROW}\n```",
        f"{ROW}\n\ufeff{ROW}",
        f'{{"memories": [{ROW}]}}',
        ROW.replace('["a", "b"]', '"a, b"').replace("created_at", "createdAt"),
    ]
    for number, text in enumerate(layouts):
        user = ann.bind(user_id=number)
        import_memories(user, write("a.json", text))
        assert essence(user) == ("Café at 8", "coffee", ["a", "b"], {}, "2024-03-14"), text


@pytest.mark.parametrize("wrap", [lambda rows: rows, lambda rows: {"count": 2, "results": rows}])
def test_the_results_of_mem0s_get_all(ann, write, wrap):
    from_library = {
        "id": "0b1c2d3e-1111-4222-8333-444455556666",
        "memory": "Is vegetarian",
        "hash": "9f2b",
        "metadata": {"origin": "survey"},
        "created_at": "2024-07-26T10:29:36.630547-07:00",
        "updated_at": None,
        "user_id": "alice",
        "agent_id": "chef",
        "run_id": "r1",
    }
    from_platform = {
        "id": "1b1c2d3e-1111-4222-8333-444455556666",
        "memory": "Plays chess",
        "user_id": "alice",
        "metadata": None,
        "categories": ["hobbies"],
        "created_at": "2024-07-27T10:00:00-07:00",
        "updated_at": "2024-08-01T10:00:00-07:00",
        "expiration_date": "2030-01-01",
        "structured_attributes": {"day": 27},
    }
    path = write("mem0.json", json.dumps(wrap([from_library, from_platform]), indent=1))
    assert [import_memories(ann, path).created for _ in range(2)] == [2, 0]
    diet, chess = ann.get(from_library["id"]), ann.get(from_platform["id"])
    assert (diet.content, diet.scope, diet.created_by) == ("Is vegetarian", "user", "ann")
    assert (diet.metadata, diet.source) == ({"origin": "survey"}, "mem0, agent chef, run r1")
    assert diet.updated_at == datetime(2024, 7, 26, 17, 29, 36, 630547, UTC)
    assert (chess.tags, chess.metadata, chess.expires_at.year) == (["hobbies"], {}, 2030)

    path = write("two.json", json.dumps(wrap([from_library, from_platform | {"user_id": "bo"}])))
    with pytest.raises(InvalidInputError, match="several users"):
        import_memories(ann, path)


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("2024/03/04", "2024-03-04T00:00"),
        ("20240304", "2024-03-04T00:00"),
        ("14.03.2024", "2024-03-14T00:00"),
        ("3/14/2024 1:30 PM", "2024-03-14T13:30"),
        ("3/3/2024", "2024-03-03T00:00"),
        ("4th March 2024", "2024-03-04T00:00"),
        ("2024年3月4日", "2024-03-04T00:00"),
        ("Mon, 04 Mar 2024 10:00:00 GMT", "2024-03-04T10:00"),
        ("2024-03-04 10:00 GMT+2", "2024-03-04T08:00"),
        ("2024-03-04 10:00 PST", "2024-03-04T18:00"),
        (1709546400, "2024-03-04T10:00"),
        (1709546400.0, "2024-03-04T10:00"),
        ("1709546400000", "2024-03-04T10:00"),
    ],
)
def test_dates(text, meant):
    assert read_date("created", text) == datetime.fromisoformat(meant + "Z")


@pytest.mark.parametrize(
    "text",
    [
        "01/02/2024",
        "14/03/24",
        "March 4",
        "2024",
        "10:30",
        "2024-03-04 10:00 CST",
        "soon",
        True,
        [],
    ],
)
def test_dates_that_need_a_guess(text):
    with pytest.raises(InvalidInputError, match="2025-03-14"):
        read_date("created", text)


def test_a_description_is_read_as_it_was_typed(ann, write):
    typed = {
        "Rule: always: test": "Rule: always: test",
        "Meets in room #12": "Meets in room #12",
        "Short # a comment": "Short",
        '"Done" means merged': '"Done" means merged',
        "[WIP] it's *new*": "[WIP] it's *new*",
        "*Never* `rm`": "*Never* `rm`",
        "no": "no",
        "1.10": "1.10",
        "First: line\n  second line": "First: line second line",
        ">-\n  Folded: over\n  lines": "Folded: over lines",
        '"Quoted: \\u00e9"': "Quoted: é",
    }
    for number, text in enumerate(typed):
        write(f"in/{number}.md", f"---\nDescription: {text}\ntype: user\n---\n{number}")
    import_memories(ann, write("in/MEMORY.md", "").parent)
    records = sorted(ann.list_memories(), key=lambda record: int(record.content))
    assert [record.description for record in records] == list(typed.values())


BOMB = "a: &a [x, x]\n" + "".join(f"{b}: &{b} [*{a}, *{a}]\n" for a, b in ["ab", "bc", "cd"])
BROKEN = [
    ("a.jsonl", f'{ROW}\n{{"content": "cut off"\n{ROW}', "line 2: invalid JSON"),
    ("a.jsonl", f'{ROW}\n\n{{"content": "x",}}', "line 3: .*last comma"),
    ("a.jsonl", f'{ROW}\n["x"]', "line 2: expected a JSON object"),
    ("a.jsonl", f'{ROW}\n{{"text": "x"}}', "line 2: the memory has no text"),
    ("a.jsonl", f'{ROW}\n{{"content": 5}}', "line 2: content must be a string"),
    ("a.jsonl", f'{ROW}\n{{"content": "x", "Content": "y"}}', "line 2: content is given twice"),
    ("a.jsonl", f'{ROW}\n{{"content": "x", "content": "y"}}', "line 2: a key is given twice"),
    ("a.jsonl", f'{ROW}\n{{"content": "x", "topic": "Coffee"}}', "line 2: .*same id or topic"),
    ("a.jsonl", f'{ROW}\n{{"content": "x", "langmem_tools": 3}}', "line 2: .*Upgrade"),
    ("a.jsonl", f'{ROW}\n{{"content": "\\ud800"}}', "line 2: .*not valid Unicode"),
    ("a.jsonl", f'{ROW}\n{{"content": "x", "n": {"9" * 5000}}}', "line 2: .*too many digits"),
    ("a.jsonl", f"\n{ROW}".encode("cp1252"), "line 2: .*Save the file as UTF-8"),
    ("a.json", f'[\n{ROW},\n{{"content": "x", "pinned": "maybe"}}]', "line 3: pinned must be"),
    ("a.json", f'{{"results": [\n{ROW},\n{{"memory": ""}}]}}', "line 3: the memory has no text"),
    ("a.json", f"[\n{ROW}\n", "line 2: .*no closing"),
    ("a.json", "{'results': []}", "line 1: .*json.dump"),
    ("a.json", "[" * 100_000, "line 1: .*nested too deeply"),
    ("a.json", "[" * 6_000_000, "too many lists"),
    ("b.md", "---\nname: x\n\ntext", "line 1: .*never closed"),
    ("b.md", "---\nname: x\ncreated: 01/02/2024\n---\ntext", "line 3: .*'01/02/2024'"),
    ("b.md", "---\nname: x\nName: y\n---\ntext", "line 3: topic is given twice"),
    ("b.md", "---\ntype: x\ntype: y\n---\ntext", "line 3: this key is given twice"),
    ("b.md", "---\nname: x\ntags: [a, b\ntype: y\n---\ntext", "line 3: invalid front matter"),
    ("b.md", "---\nname: x\njust words\ntype: y\n---\ntext", "line 3: invalid front matter"),
    ("b.md", "---\nname: x\nscope: tema\n---\ntext", "line 3: Unknown scope"),
    ("b.md", "---\nname: x\n---\n", "the memory has no text"),
    ("b.md", "---\nname: Coffee\n---\ntext", "same id or topic .* as .*a.md"),
    ("b.md", f"---\n{BOMB}---\ntext", "line 3: YAML aliases"),
    ("b.md", f"---\na: {'[' * 100_000}\n---\ntext", "line 2: .*nest"),
    ("b.md", f"---\na: {'[' * 20}{']' * 20}\n---\ntext", "line 2: .*nested too deeply"),
    ("b.md", "---\na: !!python/name:os.getcwd\n---\ntext", "line 2: Python objects"),
    ("b.md", "x" * 5_000_000, "too large"),
]


@pytest.mark.parametrize(("name", "text", "message"), BROKEN, ids=[case[2] for case in BROKEN])
def test_a_broken_file_is_named_and_nothing_is_imported(ann, write, name, text, message):
    path = write(f"in/{name}", text)
    write("in/a.md", NOTE)
    with pytest.raises(InvalidInputError, match=f"{name}.*{message}.*Nothing was imported"):
        import_memories(ann, path.parent if name == "b.md" else path, strict=True)
    assert ann.count() == 0


@pytest.mark.parametrize(("name", "text", "message"), BROKEN, ids=[case[2] for case in BROKEN])
def test_a_broken_note_costs_itself_and_a_broken_row_its_file(ann, write, name, text, message):
    path = write(f"in/{name}", text)
    if name == "b.md":
        write("in/a.md", NOTE)
        (skip,) = import_memories(ann, path.parent).skipped
        assert re.search(f"{name}.*{message}", skip)
        assert contents(ann.list_memories()) == ["Café at 8"]
    else:
        with pytest.raises(InvalidInputError, match="Nothing was imported"):
            import_memories(ann, path)
        assert ann.count() == 0


def test_a_restatement_within_a_file_is_no_contradiction(ann, write):
    path = write("a.json", '["Likes tea",\n"likes tea."]')
    for _ in range(2):
        assert import_memories(ann, path).skipped == [
            f"{path}, line 2: this restates {path}, line 1."
        ]
    assert contents(ann.list_memories()) == ["Likes tea"]


def test_an_oversized_or_missing_file_is_refused_unread(ann, write):
    path = write("a.jsonl", "")
    with path.open("wb") as file:
        file.truncate(files.MAX_IMPORT_BYTES + 1)
    with pytest.raises(InvalidInputError, match="too large"):
        import_memories(ann, path)
    with pytest.raises(InvalidInputError, match=r"Cannot read .*b\.jsonl"):
        import_memories(ann, path.with_name("b.jsonl"))


def test_a_folder_written_by_a_coding_agent(ann, write):
    long_name = "Exports hold placeholder values for every motion and fit metric, "
    write("in/role.md", "---\nname: role\ndescription: Her job\ntype: user\n---\n\nIs a vet\n")
    write("in/ci.md", "---\nname: ''\nmetadata:\n\ttype: feedback\n\tseen: 007\n---\nRun the tests")
    write("in/a/one.md", f"---\nname: {long_name}one\ntype: project\nscope: repo\n---\nOne")
    write("in/a/two.MD", f"---\nname: {long_name}two\ntype: reference\n---\nTwo")
    plain = write("in/notes.md", "# Notes\n\nUses vim\n\n---\n\nand tmux\n")
    write("in/.git/x.md", "hidden")
    write("in/photo.png", b"\x89PNG\0")
    write("in/MEMORY.md", "# Index\n\n- [Role](role.md) — her job\n")
    assert [import_memories(ann, plain.parent).created for _ in range(2)] == [5, 0]
    by_type = {record.type: record for record in ann.list_memories()}
    assert (by_type["user"].topic, by_type["user"].description) == ("role", "Her job")
    assert (by_type["feedback"].topic, by_type["feedback"].metadata) == (None, {"seen": "007"})
    assert by_type["project"].metadata == {"name": f"{long_name}one", "scope": "repo"}
    assert by_type["fact"].content == "# Notes\n\nUses vim\n\n---\n\nand tmux"

    plain.write_text("Uses emacs")
    write("in/role.md", "---\nname: role\n---\nIs a surgeon\n")
    assert (import_memories(ann, plain.parent).updated, ann.count()) == (2, 5)
    assert ann.get(by_type["fact"].id).content == "Uses emacs"
    assert contents(ann.history(by_type["user"].id)) == ["Is a vet"]
    assert ann.get(by_type["user"].id).type == "user"


def test_notes_in_an_index_are_imported_and_its_pointers_are_not(ann, write):
    pointers = ["[Other](other.md) — tmux", "Tools: [o](./other.md)", "[[other]]", "`other.md`: it"]
    notes = ["Uses vim", "other.md is out of date", "[Gone](gone.md) — likes tea"]
    index = write("in/MEMORY.md", "# Memory\n" + "".join(f"- {x}\n" for x in pointers + notes))
    write("in/other.md", "Uses tmux")
    assert import_memories(ann, index.parent).skipped == []
    assert sorted(contents(ann.list_memories())) == sorted([*notes, "Uses tmux"])


def test_a_link_out_of_the_folder_is_not_followed(ann, write):
    outside, note = write("outside.md", "Private"), write("in/a.md", "Fine")
    note.with_name("b.md").symlink_to(outside)
    assert "b.md" in import_memories(ann, note.parent).skipped[0]
    assert contents(ann.list_memories()) == ["Fine"]
