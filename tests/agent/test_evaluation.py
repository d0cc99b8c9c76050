import base64
import re
from xml.etree import ElementTree

import pytest

from langmem_tools import InvalidInputError, evaluate

DRINKS = ["Likes green tea", "Buys tea at the market on the square", "Keeps tea in a blue tin"]


@pytest.fixture
def filled(memory):
    memory.save_many({"content": text, "supersede": False} for text in [*DRINKS, "Drives a Fiat"])
    memory.save("Is allergic to peanuts", type="constraint")
    memory.save("Lives in Leeds", created_at="2020-01-01", valid_until="2021-01-01")
    return memory


def reasons(result):
    return [miss.reason for case in result.cases for miss in case.misses]


def test_each_miss_has_its_reason_and_nothing_changes(filled):
    before = filled.list_memories()
    (fiat,) = (record for record in before if "Fiat" in record.content)
    result = evaluate(
        filled,
        [
            {"message": "What do I drive?", "must": [fiat.id, "PEANUTS"]},
            {"message": "And the tin?", "history": [("user", "My tea")], "must": "blue tin"},
            {"message": "How do volcanoes form?", "must": ["Fiat"]},
            {"message": "Where do I live?", "must": ["Leeds", "York"]},
            {"message": "What do I drive?", "must": [], "Must not": ["Fiat"]},
        ],
    )
    assert reasons(result) == ["below the threshold", "ended", "not stored", "shown"]
    assert (result.pass_rate, result.recall) == (0.4, 0.5)
    assert list(result.to_dataframe()["passed"]) == [True, True, False, False, False]
    assert filled.list_memories() == before


@pytest.mark.parametrize(
    ("options", "reason"), [({"limit": 1}, "outranked"), ({"max_tokens": 35}, "over budget")]
)
def test_the_suggested_settings_make_room(filled, options, reason):
    cases = [{"message": "tea", "must": DRINKS}]
    result = evaluate(filled, cases, **options)
    assert set(reasons(result)) == {reason}
    assert evaluate(filled, cases, **options | result.suggested).pass_rate == 1


def test_the_suggested_threshold_cuts_noise_and_the_plot_shows_it(memory):
    memory.save(DRINKS[0])
    memory.save("The office kitchen stocks herbal tea", scope="tenant")
    cases = [{"message": "Do I like <b>green tea</b>?", "must": [DRINKS[0]]}]
    result = evaluate(memory, cases)
    tuned = evaluate(memory, cases, **result.suggested)
    assert tuned.pass_rate == 1 and tuned.noise < result.noise and tuned.suggested == {}
    page = result._repr_html_()
    assert "&lt;b&gt;green" in page and "min_confidence=" in page
    plot = ElementTree.fromstring(base64.b64decode(re.search('base64,([^"]+)', page)[1]))
    assert len(plot.findall("{*}circle")) == len({(t.noise, t.recall) for t in result.thresholds})


@pytest.mark.parametrize(
    ("cases", "words"),
    [
        ([], "no cases"),
        ({"message": "a", "must": []}, "a list of cases"),
        (["a"], "Case 1: it must be a mapping"),
        ([{"message": "a"}], "`must` is missing"),
        ([{"must": []}], "`message` must be"),
        ([{"message": "a", "must": [3]}], "`must` must list"),
        ([{"message": "a", "must": [], "mustnot": []}], "Did you mean 'must_not'"),
    ],
)
def test_bad_cases(memory, cases, words):
    with pytest.raises(InvalidInputError, match=words):
        evaluate(memory, cases)
