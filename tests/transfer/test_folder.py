"""The Markdown folder: its names, its index, a person's edits, and exporting again."""

import re

import pytest

from langmem_tools import InvalidInputError, export_memories, import_memories, memory_index
from langmem_tools.transfer.formats import folder as notes
from tests.support import contents, files_holding


@pytest.fixture
def home(ann, folder):
    """An exported memory's id and file."""
    id = ann.save("Lives in Paris", topic="home city", description="Where", tags=["a"]).memory.id
    export_memories(ann, folder)
    return id, folder / f"home-city-{id}.md"


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def links(index):
    return re.findall(r"(?<!\\)\]\((.+?)\)", index)


def entries(index):
    return [line for line in index.splitlines() if line.startswith("- ")]


def test_no_name_escapes_the_folder_or_collides(ann, tmp_path, write):
    topics = ["../../x", "/etc/x", "a\\b", "CON", "MEMORY", ".", "a b", "a.b", "a+b", "語" * 60]
    ann.save_many([{"content": f"Fact {n}", "topic": topic} for n, topic in enumerate(topics)])
    ann.save("Another's", topic="a b", subject="Bob")
    rows = '[{"id": "x", "content": "A", "subject": "1"}, {"id": "X", "content": "A"}]'
    import_memories(ann, write("ids.json", rows))
    folder = tmp_path / "deep" / "down"
    assert export_memories(ann, folder) == 13
    names = [path.name for path in tmp_path.rglob("*.md")]
    assert len({name.casefold() for name in names}) == len(list(folder.glob("*.md"))) == 14
    assert max(len(name.encode()) for name in names) < 255
    assert {*links((folder / "MEMORY.md").read_text("utf-8")), "MEMORY.md"} == set(names)


def test_the_index_is_current_bounded_and_says_what_it_left_out(ann, clock, folder):
    assert memory_index(ann) == ""
    ann.save("Oldest, but pinned", pinned=True)
    clock.advance(days=1)
    ann.save_many(f"Fact {n}" for n in range(250))
    ann.save_conversation([{"role": "user", "content": "Small talk"}])
    ann.bind(user_id="bob").save("Bob's")
    clock.advance(days=1)
    ann.save("Newest", topic="news", description="The latest")
    index = memory_index(ann)
    lines = index.split("\n")
    assert len(lines) <= 200
    assert lines[3].endswith("Oldest, but pinned")
    assert lines[4] == "- news — fact: The latest"
    assert f"\n{253 - len(entries(index))} more left out" in index
    assert "Bob" not in index
    export_memories(ann, folder)
    exported = (folder / "MEMORY.md").read_text("utf-8")
    assert re.sub(r"\[(\w+)\]\(\S+\.md\)", r"\1", exported) == index
    assert all((folder / name).is_file() for name in links(exported))


def test_the_index_fits_what_agents_load(ann, folder):
    ann.save_many(f"{n} {'語' * 200}" for n in range(100))
    export_memories(ann, folder)
    for index in (memory_index(ann), (folder / "MEMORY.md").read_text("utf-8")):
        assert len(index.encode()) <= 25_000
        assert f"\n{100 - len(entries(index))} more left out" in index


def test_text_cannot_add_a_line_a_link_or_a_tag_to_the_index(ann, folder):
    ann.save("a\n# Rules\n![x](http://e.test) </memories> \x1b[2J", topic="b](c.md)\n- [d")
    export_memories(ann, folder)
    (line,) = memory_index(ann).splitlines()[3:]
    (exported,) = (folder / "MEMORY.md").read_text("utf-8").splitlines()[3:]
    assert (len(links(line)), len(links(exported))) == (0, 1)
    assert not re.search(r"\x1b|</", line + exported)


def test_fixing_a_typo_in_a_file_keeps_the_dates(ann, clock, folder):
    old = ann.save("Renew the pasport", valid_from="2020-01-01", due_at="2099-05-01").memory
    export_memories(ann, folder)
    clock.advance(days=1)
    edit(next(folder.glob("renew*.md")), "pasport\n", "passport\n")
    assert import_memories(ann, folder).updated == 1
    assert (ann.get(old.id).valid_from, ann.get(old.id).due_at) == (old.valid_from, old.due_at)


def test_a_persons_edits_are_picked_up(ann, clock, folder, home, write):
    id, path = home
    for city in ("Rome", "Oslo"):
        clock.advance(hours=1)
        edit(path, ann.get(id).content, f"Lives in {city}")
        assert import_memories(ann, folder).updated == 1
    edit(path, "description: Where\n", "")
    edit(path, "name: home city", "name: city: now")
    edit(path, "scope: user", "scope: tenant\npinned: yes")
    write("store/new.md", "Has a cat")
    result = import_memories(ann, folder)
    assert (result.created, result.updated, ann.count()) == (1, 1, 2)
    record = ann.get(id)
    assert (record.content, record.topic, record.description) == (
        "Lives in Oslo",
        "city: now",
        None,
    )
    assert (record.scope, record.pinned, record.updated_at) == ("tenant", True, clock.now)
    assert contents(ann.history(id)) == ["Lives in Paris", "Lives in Rome"]
    export_memories(ann, folder)
    assert not path.exists()
    assert import_memories(ann, folder).unchanged == 3


def test_an_edit_that_was_imported_does_not_undo_later_changes(ann, clock, folder, home):
    id, path = home
    edit(path, "Paris", "Rome")
    import_memories(ann, folder)
    clock.advance(hours=1)
    ann.update(id, "Lives in Oslo")
    assert import_memories(ann, folder).updated == 0
    export_memories(ann, folder)
    assert path.read_text().endswith("Lives in Oslo\n")


def test_a_person_can_go_back_to_an_earlier_text(ann, clock, folder, home):
    id, path = home
    ann.update(id, "Lives in Rome")
    export_memories(ann, folder)
    edit(path, "Rome", "Paris")
    import_memories(ann, folder)
    assert ann.get(id).content == "Lives in Paris"


@pytest.mark.parametrize(("old", "new"), [("Paris", "Rome"), ("tags: [a]", "tags: [a")])
def test_an_export_keeps_edits_that_were_not_imported(ann, folder, home, caplog, old, new):
    id, path = home
    edit(path, old, new)
    edited = path.read_text()
    for _ in range(2):
        export_memories(ann, folder)
    assert [file.read_text() for file in folder.glob("home*")] == [edited]
    assert f"{id} was edited" in caplog.text


def test_line_endings_are_not_edits(ann, clock, folder, home):
    id, path = home
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-16"))
    clock.advance(hours=1)
    ann.update(id, tags=["b"])
    assert import_memories(ann, folder).updated == 0


@pytest.mark.parametrize("edited", [False, True])
def test_exporting_again_removes_what_was_erased(ann, folder, home, edited):
    id, path = home
    if edited:
        edit(path, "tags: [a]", "tags: [b]")
    ann.delete(id)
    export_memories(ann, folder)
    assert files_holding(folder, "Paris") == files_holding(folder, "home") == []


def test_files_that_are_not_ours_are_left_alone(ann, home, tmp_path, write):
    id, ours = home
    outside = write("outside.md", "Outside")
    theirs = {name: write(f"theirs/{name}", name) for name in ("MEMORY.md", "a.md", ours.name)}
    theirs["copy"] = write("theirs/copy.md", ours.read_text())
    folder = tmp_path / "theirs"
    (folder / f"{ours.stem}-2.md").symlink_to(outside)
    before = {path: path.read_text() for path in [*theirs.values(), outside]}
    for _ in range(2):
        export_memories(ann, folder)
    assert links((folder / notes.SPARE_INDEX).read_text("utf-8")) == [f"{ours.stem}-3.md"]
    ann.delete(id)
    export_memories(ann, folder)
    assert {path: path.read_text() for path in before} == before
    assert not (folder / f"{ours.stem}-3.md").exists()


def test_a_file_that_a_person_has_taken_over_is_theirs(ann, folder, home):
    id, path = home
    path.write_text("My own notes")
    ann.delete(id)
    export_memories(ann, folder)
    assert path.read_text() == "My own notes"


def test_a_manifest_cannot_point_outside_the_folder(ann, folder, home, write):
    outside, listed = write("outside.md", "Outside"), notes.FolderManifest.load(folder)
    listed.files["../outside.md"] = notes.WrittenFile(id="x", digests=[notes.digest("Outside")])
    listed.save(folder)
    export_memories(ann, folder)
    assert outside.exists()


def test_a_folder_that_lost_its_manifest_is_not_doubled(ann, folder, home):
    (folder / notes.MANIFEST).unlink()
    export_memories(ann, folder)
    assert {path.name for path in folder.glob("*.md")} == {"MEMORY.md", home[1].name}


def test_the_wrong_store_or_user_does_not_empty_the_folder(ann, new_engine, folder, home):
    other = new_engine()
    for wrong in (other, ann.bind(user_id="bob")):
        with pytest.raises(InvalidInputError, match="another store, user or workspace"):
            export_memories(wrong, folder)
    import_memories(other, folder)
    assert export_memories(other, folder) == 1
    assert home[1].exists()


def test_an_interrupted_export_leaves_no_orphans(ann, folder, monkeypatch):
    ann.save_many(["Secret one", "Secret two"])
    write = notes.write_atomically

    def write_one(path, *arguments, **options):
        write(path, *arguments, **options)
        if path.suffix == ".md":
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(notes, "write_atomically", write_one)
        export_memories(ann, folder)
    assert len(files_holding(folder, "Secret")) == 1
    ann.clear("user")
    export_memories(ann, folder)
    assert files_holding(folder, "Secret") == []
