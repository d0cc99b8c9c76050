"""Markdown that other tools and people wrote: notes, and outlines such as CLAUDE.md."""

import pytest

from langmem_tools import InvalidInputError, export_memories, import_memories
from tests.support import contents

KEY = "ghp_" + "a1B2c3D4e5" * 4
OUTLINE = """\
# CLAUDE.md

A shop that sells seeds.

<!-- Keep this short -->

## Testing

- Run `pytest -q` before a commit,
  even a small one
- Fixtures:
  - live in conftest.py
  - never touch the network

### Browser

Start it like this:

```sh
# not a heading
- not a bullet
```

**Never**
1. Push to main
2. Skip a review

---

## What the owner once said

> Small is good

## Left empty

## Releases are cut on Tuesdays

Ports
-----

| Service | Port |
|---|---|
| web | 8000 |

• Uses vim
"""
POINTS = [
    "A shop that sells seeds.",
    "Testing: Run `pytest -q` before a commit,\n  even a small one",
    "Testing: Fixtures:\n  - live in conftest.py\n  - never touch the network",
    "Testing > Browser: Start it like this:\n\n```sh\n# not a heading\n- not a bullet\n```",
    "Testing > Browser > Never: Push to main",
    "Testing > Browser > Never: Skip a review",
    "What the owner once said: > Small is good",
    "Releases are cut on Tuesdays",
    "Ports: | Service | Port |\n|---|---|\n| web | 8000 |",
    "Ports: Uses vim",
]


def texts(engine):
    return sorted(contents(engine.list_memories(limit=None)))


def test_an_outline_gives_a_memory_for_each_point_with_its_heading(ann, write):
    path = write("CLAUDE.md", OUTLINE)
    assert [import_memories(ann, path).created for _ in range(2)] == [len(POINTS), 0]
    assert texts(ann) == sorted(POINTS)
    assert {record.source for record in ann.list_memories()} == {"CLAUDE.md"}

    path.write_text(OUTLINE.replace("## Testing\n", "## Testing\n- Use a real database\n"))
    result = import_memories(ann, path.parent)
    assert (result.created, result.unchanged, result.skipped) == (1, len(POINTS), [])


@pytest.mark.parametrize("target", ["in", "in/MEMORY.md"])
def test_a_lone_memory_file_may_mention_other_files(ann, write, tmp_path, target):
    bullets = ["README.md is written for users", "See [the guide](README.md) first"]
    write("in/MEMORY.md", "".join(f"- {bullet}\n" for bullet in bullets))
    assert import_memories(ann, tmp_path / target).skipped == []
    assert texts(ann) == bullets


def test_a_note_that_only_shares_an_outlines_name_stays_whole(ann, write):
    import_memories(ann, write("agents.md", "---\nname: our agents\n---\n- Ann\n- Bo"))
    assert texts(ann) == ["- Ann\n- Bo"]


def test_a_secret_costs_its_point_and_is_named_by_its_line(ann, write):
    path = write("AGENTS.md", f"---\ntags: [ops]\n---\n\n- Uses vim\n- Deploys\n  with {KEY}\n")
    with pytest.raises(InvalidInputError, match=r"line 7: .*Nothing was imported"):
        import_memories(ann, path, strict=True)
    assert ann.count() == 0
    (skip,) = import_memories(ann, path).skipped
    assert skip.startswith(f"{path}, line 7: content holds")
    assert KEY not in skip
    assert [(one.content, one.tags) for one in ann.list_memories()] == [("Uses vim", ["ops"])]


def test_odd_notes_do_not_block_a_folder(ann, write):
    url = "Set DATABASE_URL to mysql://user:pass@host:port/db"
    folder = write("in/db.md", url).parent
    write("in/binary.md", b"\x89PNG\0")
    write("in/empty.md", "")
    write("in/matter.md", "---\ntitle: Soon\n---\n")
    write("in/secret.md", f"---\nname: ci\n---\n\nOne\nTwo {KEY}\n")
    write("in/team.md", "---\ntype: fact\nscope: team\n---\nOurs")
    write("in/template.md", "---\ntags: []\ndate: {{date}}\n---\nToday I")
    for created in (1, 0):
        result = import_memories(ann, folder)
        assert result.created == created
        assert [skip.removeprefix(f"{folder}/").split(":")[0] for skip in result.skipped] == [
            "binary.md, line 1",
            "empty.md, line 1",
            "matter.md, line 4",
            "secret.md, line 6",
            "template.md, line 3",
            "team.md, line 3",
        ]
    assert texts(ann) == [url]


@pytest.mark.parametrize("matter", ["", f"---\nname: {'long ' * 11}name\nid: {'f' * 16}\n---\n"])
@pytest.mark.parametrize("joint", ["\n\n", " ", ""])
def test_a_long_note_is_split_and_loses_nothing(ann, write, matter, joint):
    pieces = [f"{n:04}{'語' * 196}" for n in range(200)]
    path = write("long.md", matter + joint.join(pieces))
    created = import_memories(ann, path, strict=True).created
    assert created > 2
    assert joint.join(texts(ann)) == joint.join(pieces)
    assert import_memories(ann, path).unchanged == created

    path.write_text(path.read_text("utf-8").replace("0150", "0151"), "utf-8")
    assert import_memories(ann, path).updated == 1
    assert joint.join(texts(ann)) == joint.join(pieces).replace("0150", "0151")


def test_a_cut_cannot_hide_a_secret(ann, write):
    key = "-----BEGIN RSA PRIVATE KEY-----\n" + "MIIEow\n\n" * 3000
    with pytest.raises(InvalidInputError, match=r"line 2: .*private key"):
        import_memories(ann, write("long.md", f"Ours:\n{key}"))


@pytest.mark.parametrize("more", ["", "description: Notes\n"])
def test_a_title_can_be_found(memory, write, more):
    write("in/a.md", f"---\ntitle: Zanzibar trip\n{more}---\nBook the early ferry")
    folder = write("in/b.md", "---\ntitle: Zanzibar trip\n---\nPack a hat").parent
    assert import_memories(memory, folder).created == 2
    assert sorted(contents(memory.search("Zanzibar"))) == ["Book the early ferry", "Pack a hat"]


@pytest.mark.parametrize(
    "matter",
    [
        "date: 2024-03-14",
        "timestamp: 1710410400",
        "date created: Thursday, March 14th 2024, 9:30:00 am",
        "metadata:\n  modified: 2024-03-14T19:30:00.000Z",
        "date: 2020-01-01\ncreated: 2024-03-14",
    ],
)
def test_a_note_is_dated_as_it_says(ann, write, matter):
    path = write("a.md", f"---\n{matter}\n---\nText")
    assert [import_memories(ann, path).unchanged for _ in range(2)] == [0, 1]
    assert str(ann.list_memories()[0].created_at.date()) == "2024-03-14"


def test_a_date_that_needs_a_guess_is_kept_and_reported(ann, clock, write, caplog):
    import_memories(ann, write("a.md", "---\ndate: 01/02/2024\n---\nText"))
    (record,) = ann.list_memories()
    assert (record.created_at, record.metadata) == (clock.now, {"date": "01/02/2024"})
    assert "a.md, line 2: date is ambiguous" in caplog.text


def test_a_second_block_of_front_matter(ann, write):
    first = "---\nname: ''\ntype: note\ntags: [a]\n---\n"
    second = "\n---\nname: editor\ntype: user\ntags: [b]\n---\n"
    import_memories(ann, write("a.md", f"{first}{second}Uses vim"))
    (record,) = ann.list_memories()
    assert (record.content, record.topic, record.type) == ("Uses vim", "editor", "note")
    assert (record.tags, record.metadata) == (["a", "b"], {"second type": "user"})
    with pytest.raises(InvalidInputError, match="line 8: Unknown scope"):
        import_memories(ann, write("b.md", f"{first}\n---\nscope: tema\n---\nText"))


@pytest.mark.parametrize("body", ["---\nWarning: hot\n---\nText", "---\nA rule, never closed"])
def test_text_between_rules_is_no_front_matter(ann, write, body):
    import_memories(ann, write("a.md", f"---\nname: a\n---\n{body}"))
    assert texts(ann) == [body]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", ""),
        ("a.json", "[]"),
        ("a.json", '{"results": []}'),
        ("a.csv", "content\n"),
        ("a.txt", "\n"),
        ("a.md", ""),
        ("MEMORY.md", ""),
        ("MEMORY.md", "# Memory\n\n## People\n"),
    ],
)
def test_importing_nothing_is_never_silent(ann, write, name, text):
    (skip,) = import_memories(ann, write(name, text)).skipped
    assert name in skip


def test_our_own_index_is_no_memory(ann, folder):
    ann.save("Likes tea")
    export_memories(ann, folder)
    assert "is an index" in import_memories(ann, folder / "MEMORY.md").skipped[0]
    assert texts(ann) == ["Likes tea"]
