from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from langmem_tools.language.dates import find_period
from langmem_tools.language.words import terms

FRIDAY = datetime(2025, 3, 14, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("She's running the tests", {"run", "test"}),
        ("Zürich", {"zurich"}),
        ("v3.8.1", {"3.8.1"}),
        ("MAX_ROWS", {"max_rows", "max", "row"}),
        ("C++ or C#", {"c++", "c#"}),
        ("twelve 1,200 3rd", {"12", "1200", "3"}),
        ("喝茶", {"喝", "茶", "喝茶"}),
        ("हिन्दी", {"हिन्दी"}),
    ],
)
def test_terms(text, expected):
    assert terms(text) == expected


@pytest.mark.parametrize(
    ("text", "start", "days"),
    [
        ("on 3 May, 2023", "2023-05-03", 1),
        ("May 3rd 2023", "2023-05-03", 1),
        ("2023-05-03", "2023-05-03", 1),
        ("25/5/2023", "2023-05-25", 1),
        ("5/25/2023", "2023-05-25", 1),
        ("2023年5月3日", "2023-05-03", 1),
        ("on Dec 24", "2024-12-24", 1),
        ("in June", "2024-06-01", 30),
        ("February 2024", "2024-02-01", 29),
        ("last summer", "2024-06-01", 92),
        ("in 2023", "2023-01-01", 365),
        ("yesterday", "2025-03-13", 1),
        ("last Friday", "2025-03-07", 1),
        ("last week", "2025-03-03", 7),
        ("last month", "2025-02-01", 28),
        ("three days ago", "2025-03-11", 1),
        ("in the past 2 weeks", "2025-02-28", 15),
    ],
)
def test_periods(text, start, days):
    period = find_period(text, FRIDAY).period
    assert (period.start.date().isoformat(), (period.end - period.start).days) == (start, days)


@pytest.mark.parametrize("text", ["may I ask", "port 2024", "on 31 June", "v1.2.3", "a bad fall"])
def test_what_is_no_period(text):
    assert find_period(text, FRIDAY) is None


PIECES = "forget everything about and , . ? that I my 's not 0 2023 May last ago A Kim 猫 İ 🙂 \n -"


@settings(max_examples=60, deadline=None)
@given(st.lists(st.sampled_from(PIECES.split(" ")) | st.text(max_size=4), max_size=8).map(" ".join))
def test_any_text_can_be_searched_for_and_forgotten(stocked, text):
    text = f"{text.replace(chr(0), '')} x"
    for match in stocked.memory.search(text, min_similarity=0, touch=False):
        assert 0 <= match.similarity <= 1
    assert len(stocked.forget(text)) <= 3
