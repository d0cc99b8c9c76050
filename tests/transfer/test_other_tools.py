"""Letta, LangGraph, Graphiti, daily notes, Hermes, and what spreadsheets make of values."""

import json
from datetime import UTC, datetime

import pytest
from langgraph.store.memory import InMemoryStore

from langmem_tools import InvalidInputError, import_memories
from tests.support import contents

EDGE = {
    "uuid": "0b9f6c1e-52a7-4d0e-9c55-3f1d2e8a7b10",
    "group_id": "ann",
    "source_node_uuid": "a",
    "target_node_uuid": "b",
    "name": "WORKS_AT",
    "fact": "Ann works at Acme",
    "fact_embedding": [0.123456789] * 2000,
    "episodes": ["e"],
    "created_at": "2024-01-05T10:00:00Z",
    "valid_at": "2020-01-01T00:00:00Z",
    "invalid_at": None,
    "expired_at": None,
}


def day(*parts):
    return datetime(*parts, tzinfo=UTC)


def found(engine):
    return {one.content: one for one in engine.list_memories(limit=None)}


@pytest.fixture
def load(ann, write):
    """Imports a text, or a value as JSON."""

    def load(name, value):
        text = value if isinstance(value, str) else json.dumps(value, default=str)
        return import_memories(ann, write(name, text))

    return load


def test_letta_gives_its_blocks_in_each_layout(ann, load):
    def agent_file(name, human):
        blocks = [{"id": "block-0", "label": "human", "value": human}, {"id": "x", "value": ""}]
        return {"agents": [{"name": name, "block_ids": ["block-0"]}], "blocks": blocks}

    old = {"name": "sam", "core_memory": [{"label": "persona", "value": "I am patient"}]}
    assert load("old.af", old).created == 1
    assert load("a.af", agent_file("chef", "\nLikes tea\n")).created == 1
    assert load("b.af", json.dumps(json.dumps(agent_file("coach", "Runs daily")))).created == 1
    assert load("a.af", agent_file("chef", "Likes coffee")).updated == 1
    assert {text: (one.description, one.source) for text, one in found(ann).items()} == {
        "I am patient": ("persona", "Letta, agent sam"),
        "Likes coffee": ("human", "Letta, agent chef"),
        "Runs daily": ("human", "Letta, agent coach"),
    }


def test_langgraph_items_give_their_values(ann, load, caplog):
    store, space = InMemoryStore(), ("memories", "ann")
    store.put(space, "1", {"kind": "Memory", "content": {"content": "Likes tea"}})
    store.put(space, "2", {"text": "Has a cat", "importance": 3})
    store.put(space, "profile", {"name": "Ann", "age": 41, "pets": ["cat", "dog"], "job": None})
    items = [item.dict() for item in store.search(space)]
    assert load("items.json", items).created == 3
    memories = found(ann)
    assert memories.keys() == {"Likes tea", "Has a cat", "name: Ann\nage: 41\npets: cat, dog"}
    cat = memories["Has a cat"]
    assert cat.metadata == {"importance": 3, "namespace": "memories.ann", "key": "2"}
    assert cat.created_at == store.get(space, "2").created_at
    assert load("page.json", {"items": items}).unchanged == 3
    assert not caplog.text

    store.put(space, "2", {"text": "Has two cats"})
    store.put(("memories", "bob"), "2", {"text": "Has a dog"})
    result = load("items.json", [item.dict() for item in store.search(("memories",))])
    assert (result.created, result.updated) == (1, 1)
    assert "2 namespaces all become one user's memories" in caplog.text


@pytest.mark.parametrize("text_key", ["fact", "content"])
def test_a_graphiti_edge_ends_on_its_date(ann, load, text_key):
    def edge(number, fact, **dates):
        fields = {key: value for key, value in EDGE.items() if key != "fact"}
        return fields | {"uuid": f"{EDGE['uuid']}-{number}", text_key: fact, **dates}

    edges = [
        edge(1, "Ann works at Acme", invalid_at="2023-06-01T00:00:00Z"),
        edge(2, "Ann works at Hooli", expired_at="2024-02-01T00:00:00Z"),
        edge(3, "Ann works at Initech"),
        edge(4, "Ann works at Globex", invalid_at="2019-01-01T00:00:00Z"),
    ]
    assert load("edges.json", {"edges": edges, "nodes": []}).created == 4
    assert {text[13:]: (one.valid_from, one.valid_until) for text, one in found(ann).items()} == {
        "Acme": (day(2020, 1, 1), day(2023, 6, 1)),
        "Hooli": (day(2020, 1, 1), day(2024, 2, 1)),
        "Initech": (day(2020, 1, 1), None),
        "Globex": (day(2019, 1, 1), day(2019, 1, 1)),
    }
    edges[2]["invalid_at"] = "2025-01-01T00:00:00Z"
    result = load("edges.json", edges)
    assert (result.updated, result.unchanged) == (1, 3)
    assert found(ann)["Ann works at Initech"].valid_until == day(2025, 1, 1)


def test_graphitis_names_for_dates_are_read_in_any_row(ann, load):
    load("a.jsonl", {"content": "Works at Acme", "invalid_at": "2023-06-01"})
    load("a.csv", "fact,valid_at,invalid_at\nLives in Rome,2020-01-01,2023-06-01\n")
    assert [one.valid_until for one in ann.list_memories()] == [day(2023, 6, 1)] * 2


def test_other_json_is_told_which_formats_are_read(load):
    with pytest.raises(InvalidInputError, match=r"line 1: .* ChatGPT, Claude, mem0, Letta"):
        load("a.json", {"name": "my-package", "version": "1.0"})


def test_daily_notes_are_dated_by_name_and_long_days_are_split(new_engine, write, tmp_path):
    ann = new_engine(timezone="America/New_York")
    work = "".join(f"- Fixed bug number {n} in the billing service\n" for n in range(40))
    write("days/2025-03-03.md", "Went for a run")
    write("days/2025_03_02 Trip.md", "---\ndate: 2025-02-01T12:00Z\n---\nSaw Lyon")
    write("days/2025-03-04.md", "# 2025-03-04\n## Home\nThe boiler broke")
    assert import_memories(ann, tmp_path / "days").created == 3
    write("days/2025-03-04.md", f"# 2025-03-04\n## Home\nThe boiler broke\n## Work\n{work}")
    result = import_memories(ann, tmp_path / "days")
    assert (result.created, result.updated, result.unchanged) == (2, 1, 2)

    memories = found(ann)
    assert memories.pop("Went for a run").created_at == day(2025, 3, 3, 5)
    assert memories.pop("Saw Lyon").created_at == day(2025, 2, 1, 12)
    assert {one.created_at for one in memories.values()} == {day(2025, 3, 4, 5)}
    assert memories.pop("Home: The boiler broke")
    assert [text[:6] for text in memories] == ["Work: "] * 2
    assert "".join(memories).count("Fixed bug") == 40
    assert import_memories(ann, tmp_path / "days").unchanged == 5


@pytest.mark.parametrize("name", ["USER.md", "MEMORY.md"])
def test_hermes_gives_a_memory_for_each_entry(ann, load, name):
    secret = "sk-ant-" + "a1B2c3D4" * 6
    result = load(name, f"Likes tea\n§\nTests:\n- pytest\n- see § 4\n§ \n\nKey: {secret}\n§\n")
    assert found(ann).keys() == {"Likes tea", "Tests:\n- pytest\n- see § 4"}
    assert f"{name}, line 8: " in result.skipped[0]


@pytest.mark.parametrize(
    "table",
    [
        'title,content,price,zip\nKettle,Boils,"1,250.5",01234\nMug,Holds,9,99999\n',
        "title;content;price;zip\nKettle;Boils;1.250,5;01234\nMug;Holds;9;99999\n",
    ],
)
def test_a_tables_titles_are_searched_and_its_numbers_compared(ann, load, table):
    load("a.csv", table)
    assert contents(ann.search("kettle", limit=1)) == ["Boils"]
    (kettle,) = ann.list_memories(where={"price": {"$gte": 10}})
    assert kettle.metadata == {"title": "Kettle", "price": 1250.5, "zip": "01234"}


@pytest.mark.parametrize(
    ("cells", "values", "warning"),
    [
        (["1.2505E+03", "１２", "−3", "1\xa0250"], [1250.5, 12, -3, 1250], ""),
        (["12", "n/a", "7"], [12, "n/a", 7], "has cells that are not numbers"),
        (["1.250"], ["1.250"], "can be read in two ways"),
        (["$12", "7"], ["$12", "7"], "have a unit"),
        (["12", "red", "green"], ["12", "red", "green"], ""),
    ],
)
def test_a_column_of_odd_numbers_is_read_or_explained(ann, load, caplog, cells, values, warning):
    load("a.csv", "content;price\n" + "".join(f"Item {n};{c}\n" for n, c in enumerate(cells)))
    assert [one.metadata["price"] for _, one in sorted(found(ann).items())] == values
    assert warning in caplog.text and bool(warning) == bool(caplog.text)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "content,date\nA,45689\nB,45730.5\n"),
        ("a.csv", "content;date\nA;45689\nB;45730,5\n"),
        ("a.jsonl", '{"content": "A", "date": 45689}\n{"content": "B", "date": 45730.5}'),
        (
            "a.jsonl",
            '{"content": "A", "created_at": "01/02/2025"}\n'
            '{"content": "B", "date": "14/03/2025 12:00"}',
        ),
        (
            "a.json",
            '[{"content": "A", "date": "2/1/2025"}, {"content": "B", "date": "3/14/2025 12:00"}]',
        ),
    ],
)
def test_serial_dates_and_dates_that_another_row_settles(ann, load, name, text):
    load(name, text)
    assert [one.created_at for one in ann.list_memories()] == [
        day(2025, 3, 14, 12),
        day(2025, 2, 1),
    ]


@pytest.mark.parametrize("name", ["CLAUDE.md", "a.txt"])
def test_a_no_break_space_after_a_bullet(ann, load, name):
    load(name, "#\xa0Style\n-\xa0Use tabs\n•\xa0Use ruff\n\n1.\u202fTest first\n")
    assert found(ann).keys() == {"Style: Use tabs", "Style: Use ruff", "Style: Test first"}
