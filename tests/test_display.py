import copy
import pickle
import subprocess
import sys
from datetime import UTC, datetime
from html.parser import HTMLParser

import pandas as pd
import pytest
from IPython.core.formatters import DisplayFormatter

from langmem_tools import Forgotten, MemoryEngine, MemoryRecord, Results
from tests.support import cheap_embedder

TEA, DOG = "Drinks green tea", "Has a dog called Rex"
PARTS = ["confidence", "similarity", "recency", "frequency"]


class Page(HTMLParser):
    """A result as a notebook shows it: its tags, its text and its tables' rows."""

    def __init__(self, result):
        super().__init__()
        self.html = DisplayFormatter().format(result)[0]["text/html"]
        self.tags, self.attributes, self.text, self.rows = set(), set(), "", []
        self._in_cell = False
        self.feed(self.html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")
            self._in_cell = True
        elif tag == "br":
            self.handle_data("\n")

    def handle_endtag(self, tag):
        self._in_cell &= tag not in ("td", "th")

    def handle_data(self, data):
        self.text += data
        if self._in_cell:
            self.rows[-1][-1] += data

    def column(self, name):
        return [row[self.rows[0].index(name)] for row in self.rows[1:]]


@pytest.fixture
def filled(memory):
    memory.save_many([TEA, DOG])
    return memory


def test_a_search_shows_the_parts_of_each_confidence(filled):
    matches = filled.search("green tea", min_similarity=0)
    page = Page(matches)
    assert page.column("memory") == [TEA, DOG]
    for part in PARTS:
        assert page.column(part) == [f"{getattr(match, part):.3f}" for match in matches]
    assert Page(matches[0]).rows == Page(matches[:1]).rows == page.rows[:2]


def test_every_kind_of_result_is_a_table(memory):
    saved = memory.save(TEA, topic="drink")
    assert Page(saved).column("status") == ["created"]
    assert Page(memory.save_many([DOG, DOG])).column("status") == ["created", "duplicate"]
    assert Page(saved.memory).column("id") == [saved.memory.id]
    assert len(Page(memory.list_memories()).column("type")) == 2
    block = memory.context("green tea")
    assert block.text in Page(block).text
    assert f"{block.tokens} tokens" in Page(block).text
    assert Page(block.memories).rows == Page(block).rows
    memory.update(saved.memory.id, "Drinks coffee")
    assert Page(memory.history(saved.memory.id)).column("memory") == [f"{TEA}topic: drink"]
    turns = memory.save_conversation([{"role": "user", "content": "Hello there"}])
    assert Page(turns).column("type") == ["message"]


def test_a_save_shows_what_it_may_contradict(filled):
    saved = filled.save("Drinks black tea").model_copy(update={"related": filled.list_memories()})
    assert [row[0] for row in Page(saved).rows][:3] == ["memory", "Drinks black tea", "memory"]


def test_a_forget_tells_deletions_from_near_misses(filled):
    (deleted,) = filled.forget(TEA).deleted
    filled.save(DOG, pinned=True)
    forgotten = Forgotten(deleted=[deleted], near_misses=filled.forget(DOG).near_misses)
    assert Page(forgotten).column("outcome") == ["deleted", "near miss"]
    assert Page(forgotten).column("reason") == ["", forgotten.near_misses[0].reason]
    assert Page(forgotten.deleted).column("score") == ["1.000"]
    frame = forgotten.to_dataframe()
    assert frame[["content", "outcome"]].to_numpy().tolist() == [
        [TEA, "deleted"],
        [DOG, "near miss"],
    ]


def test_empty_results_say_so(memory):
    assert Page(memory.search("tea")).text == "No memories"
    assert Page(memory.forget("tea")).text == "Nothing deleted"
    assert Page(memory.context("tea")).text == "Context: 0 memories, 0 tokens"


@pytest.mark.parametrize(
    "text",
    ["</td><script>x()</script>", '"><img src=x onerror=x()>', "&lt; **b** $1 or $2 \\(x\\)"],
)
def test_stored_text_stays_text_in_every_field(memory, text):
    labels = dict.fromkeys(["type", "topic", "subject", "description", "source", "tags"], text)
    saved = memory.save(f"{text}\n\n# tea", metadata={text: text}, **labels)
    for result in (saved, memory.context(text, min_similarity=0)):
        page = Page(result)
        assert not page.tags & {"script", "img"}
        assert page.attributes <= {"class", "style", "dir"}
        assert f"{text}\n\n# tea" in page.text
        assert "\n" not in page.html
        assert page.html.startswith('<div class="tex2jax_ignore mathjax_ignore">')


def test_controls_are_shown_rather_than_obeyed(memory):
    assert "a\\u202eb\\u001b" in Page(memory.save("a\u202eb\x1b[2J")).text


def test_long_texts_fold_and_long_lists_say_what_is_left_out():
    with MemoryEngine(":memory:", embedder=cheap_embedder) as memory:
        page = Page(memory.save("word " * 200 + "end"))
        assert "details" in page.tags
        assert "word " * 200 + "end" in page.text.replace("…", "")
        page = Page(memory.save_many(f"Note {n}" for n in range(60)))
    assert len(page.column("id")) == 50
    assert "The first 50 of 60 memories" in page.text


def test_dataframes_are_flat(filled):
    matches = filled.search("green tea", min_similarity=0)
    frame = matches.to_dataframe()
    assert list(frame.columns[:5]) == ["content", *PARTS]
    assert set(frame.columns) == {*PARTS, *MemoryRecord.model_fields}
    assert frame["content"].tolist() == [TEA, DOG]
    assert frame["confidence"].tolist() == [match.confidence for match in matches]
    assert frame["created_at"][0] == matches[0].memory.created_at
    assert not (frame["expires_at"] < datetime.now(UTC)).any()
    assert filled.context("green tea").to_dataframe()["content"][0] == TEA


def test_an_empty_dataframe_has_the_same_columns(filled):
    for verb in (lambda m: m.search("green tea"), lambda m: m.forget(TEA, dry_run=True).deleted):
        empty, full = verb(filled.bind(user_id="bob")).to_dataframe(), verb(filled).to_dataframe()
        assert isinstance(empty, pd.DataFrame)
        assert (len(empty), list(empty.columns)) == (0, list(full.columns))


def test_without_pandas_the_error_says_what_to_install(memory, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ModuleNotFoundError, match=r"langmem-tools\[pandas\]"):
        memory.list_memories().to_dataframe()


async def test_results_are_lists(filled):
    matches = await filled.asearch("green tea", min_similarity=0)
    plain = list(matches)
    assert isinstance(matches, list)
    assert (matches, repr(matches), matches[::-1]) == (plain, repr(plain), plain[::-1])
    for twin in (copy.deepcopy(matches), pickle.loads(pickle.dumps(matches)), Results(plain)):
        assert Page(twin).rows == Page(matches).rows
    assert type(filled.context("green tea").model_dump()["memories"]) is list


def test_a_list_with_other_things_in_it_shows_as_plain_text(filled):
    records = filled.list_memories()
    records.append("a note")
    assert list(DisplayFormatter().format(records)[0]) == ["text/plain"]


def test_pandas_is_not_imported_until_it_is_used():
    script = "import sys; from langmem_tools import MemoryEngine; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "langmem_tools.display" in modules
    assert not {"pandas", "IPython"} & set(modules)
