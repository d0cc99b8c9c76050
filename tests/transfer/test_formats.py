"""Tables, lists of lines, memory graphs and mem0's pages."""

import json
from datetime import UTC, datetime

import pytest

from langmem_tools import InvalidInputError, import_memories
from tests.support import contents

TABLE = 'content,tags,date\n"Café, at 8","a,b",2024-03-14\nLikes tea,,2024-02-01\n'
TABLES = {
    "plain": TABLE,
    "memory": TABLE.replace("content", "Memory"),
    "text": TABLE.replace("content,tags,date", " TEXT , Tags , Created At"),
    "semicolons": "sep=;\ncontent;tags;date\nCafé, at 8;a,b;14.03.2024\nLikes tea;;01.02.2024\n",
    "tabs": "tags\tcontent\tdate\na,b\tCafé, at 8\t3/14/2024\n\tLikes tea\t2/1/2024",
    "title": f"Memory,,\nExported for Ann\n,,\n{TABLE},,\n\n",
    "fenced": f"```csv\n{TABLE}```\n",
    "totals": f"{TABLE}Total,,\n",
    "joined": TABLE + "\ufeff" + TABLE,
    "pandas": TABLE.replace('"a,b"', "\"['a', 'b']\""),
    "spaces": TABLE.replace('",', '", '),
    "Excel": TABLE.replace("\n", "\r\n").encode("utf-16"),
}
GRAPH = [
    {
        "type": "entity",
        "name": "Ann",
        "entityType": "person",
        "observations": ["Likes tea", "Runs"],
    },
    {"type": "entity", "name": "Bo", "entityType": "person", "observations": ["Likes tea"]},
    {"type": "relation", "from": "Ann", "to": "Acme", "relationType": "works_at"},
]


def found(engine, *names):
    records = engine.list_memories(limit=None)
    return sorted(tuple(getattr(record, name) for name in names) for record in records)


def day(month, number):
    return datetime(2024, month, number, tzinfo=UTC)


@pytest.mark.parametrize("how", TABLES)
def test_a_table_however_it_was_saved(ann, write, how):
    path = write("a.csv", TABLES[how])
    assert [import_memories(ann, path, strict=True).created for _ in range(2)] == [2, 0]
    assert found(ann, "content", "tags", "created_at", "metadata") == [
        ("Café, at 8", ["a", "b"], day(3, 14), {}),
        ("Likes tea", [], day(2, 1), {}),
    ]


def test_other_columns_are_kept(ann, write):
    table = 'name,text,mood,metadata\nBo,Runs,glad,"{""n"": 1}"\nBo,"Swims\ndaily"\n'
    import_memories(ann, write("a.csv", table))
    assert found(ann, "content", "subject", "metadata") == [
        ("Runs", "Bo", {"mood": "glad", "n": 1}),
        ("Swims\ndaily", "Bo", {}),
    ]


def test_one_column_needs_no_quotes(ann, write):
    import_memories(ann, write("a.csv", "memory\nLikes tea, not coffee\n"))
    assert found(ann, "content") == [("Likes tea, not coffee",)]


def test_a_faulty_row_of_a_table_is_skipped_and_named(ann, write):
    path = write("a.csv", 'text,date\n"Two\nlines",\nOld,01/02/2024\nTea, hot,2024-01-01\n')
    skipped = import_memories(ann, path).skipped
    assert "line 4: created_at is ambiguous" in skipped[0]
    assert "line 5: this row has more cells" in skipped[1]
    assert found(ann, "content") == [("Two\nlines",)]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "a,b\n1,2", "line 1: no column is headed content"),
        ("a.csv", 'text,n\nFine,1\n"Cut\noff', "line 3: invalid CSV.*cut off"),
        ("a.txt", '[\n{"content": "Cut off"}', "line 2: .*no closing"),
        ("a.yaml", "- Likes tea", r"line 1: .*\.md, \.csv or \.txt"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused(ann, write, name, text, message):
    with pytest.raises(InvalidInputError, match=message):
        import_memories(ann, write(name, text))
    assert ann.count() == 0


def test_text_has_a_memory_to_a_line(ann, clock, write):
    lines = (
        "```\n[2024-03-14] - Has a cat\n\n2. [2024-02-01]. Runs\n• [WIP] Moves\n3.5 is her mark\n"
    )
    path = write("a.txt", lines + "---\n## Dislikes\n- [unknown] - Olives\n```\n")
    assert [import_memories(ann, path).created for _ in range(2)] == [5, 0]
    assert found(ann, "content", "created_at") == [
        ("3.5 is her mark", clock.now),
        ("Dislikes: Olives", clock.now),
        ("Has a cat", day(3, 14)),
        ("Runs", day(2, 1)),
        ("[WIP] Moves", clock.now),
    ]


@pytest.mark.parametrize("name", ["a.txt", "a.csv"])
def test_json_is_json_under_any_name(ann, write, name):
    import_memories(ann, write(name, '```json\n[{"content": "Runs", "date": "2024-03-14"}]\n```'))
    assert found(ann, "content", "created_at") == [("Runs", day(3, 14))]


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(map(json.dumps, GRAPH)),
        json.dumps({"entities": GRAPH[:2], "relations": GRAPH[2:]}),
    ],
)
def test_a_graph_gives_a_memory_for_each_observation_and_relation(ann, write, text):
    path = write("memory.jsonl", text)
    assert [import_memories(ann, path).created for _ in range(2)] == [4, 0]
    assert found(ann, "subject", "content", "type", "metadata") == [
        ("Ann", "Ann works at Acme", "fact", {}),
        ("Ann", "Likes tea", "fact", {"entity_type": "person"}),
        ("Ann", "Runs", "fact", {"entity_type": "person"}),
        ("Bo", "Likes tea", "fact", {"entity_type": "person"}),
    ]


def test_what_a_graph_leaves_out_is_named(ann, write):
    rows = [GRAPH[0] | {"observations": []}, GRAPH[1] | {"observations": ["", "Runs"]}]
    rows.append(GRAPH[2] | {"to": None})
    skipped = import_memories(ann, write("a.jsonl", "\n".join(map(json.dumps, rows)))).skipped
    assert [skip.split(", line ")[1][0] for skip in skipped] == ["1", "2", "3"]
    assert contents(ann.list_memories()) == ["Runs"]


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%d %B %Y"])
def test_a_mem0_memory_lasts_through_its_last_day(ann, clock, write, spelling):
    row = {"memory": "On trial", "expiration_date": clock.now.strftime(spelling)}
    import_memories(ann, write("a.json", json.dumps([row])))
    assert ann.count() == 1
    clock.advance(days=1)
    assert ann.count() == 0


def test_missing_pages_of_mem0_are_reported(ann, write):
    first = {"count": 2, "next": "?page=2", "results": [{"memory": "One"}]}
    last = {"count": 2, "next": None, "results": [{"memory": "Two"}]}
    for page in (first, last):
        (skip,) = import_memories(ann, write("a.json", json.dumps(page))).skipped
        assert "holds 1 of 2 memories" in skip
    result = import_memories(ann, write("a.json", json.dumps([first, last])))
    assert (result.unchanged, result.skipped) == (2, [])


@pytest.mark.parametrize("rows", [19, 20, 21])
def test_mem0s_default_limit_is_noticed(ann, write, caplog, rows):
    page = {"results": [{"memory": f"Fact {n}"} for n in range(rows)]}
    assert import_memories(ann, write("a.json", json.dumps(page))).created == rows
    assert ("top_k" in caplog.text) == (rows == 20)
