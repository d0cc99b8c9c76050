from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from langmem_tools.language.dates import EARLIEST, LATEST, find_period
from langmem_tools.language.due import find_due
from langmem_tools.language.requests import asks_what_is_coming

PACIFIC = ZoneInfo("America/Los_Angeles")
WEDNESDAY = datetime(2026, 8, 12, 18, tzinfo=PACIFIC)

# text | start | end
PERIODS = """
before June 2026 | - | 2026-06-01
prior to 3 May | - | 2026-05-03
before yesterday | - | 2026-08-11
before 2025 | - | 2025-01-01
until June | - | 2026-07-01
up to the end of June | - | 2026-07-01
after June 2026 | 2026-07-01 | -
since Monday | 2026-08-10 | -
since last week | 2026-08-03 | -
from March onwards | 2026-03-01 | -
after March but before June | 2026-04-01 | 2026-06-01
between 2026-07-25 and 2026-07-26 | 2026-07-25 | 2026-07-27
between March and June | 2026-03-01 | 2026-07-01
between March and June 2024 | 2024-03-01 | 2024-07-01
between November and February | 2025-11-01 | 2026-03-01
between 2023 and 2024 | 2023-01-01 | 2025-01-01
between 3 and 10 August | 2026-08-03 | 2026-08-11
from July 3-10 | 2026-07-03 | 2026-07-11
from 28 July to 2 August | 2026-07-28 | 2026-08-03
from Friday to Monday | 2026-08-07 | 2026-08-11
from Monday until yesterday | 2026-08-10 | 2026-08-12
from 2026-07-25 | 2026-07-25 | 2026-07-26
yesterday | 2026-08-11 | 2026-08-12
the day before yesterday | 2026-08-10 | 2026-08-11
earlier today | 2026-08-12 | 2026-08-13
earlier this week | 2026-08-10 | 2026-08-17
this morning | 2026-08-12 | 2026-08-12 13:00
yesterday evening | 2026-08-11 17:00 | 2026-08-12
two hours ago | 2026-08-12 14:00 | 2026-08-12 17:00
on Monday | 2026-08-10 | 2026-08-11
on Tuesday last week | 2026-08-04 | 2026-08-05
on the 20th | 2026-07-20 | 2026-07-21
at the weekend | 2026-08-08 | 2026-08-10
the other day | 2026-08-05 | 2026-08-12
in the last few days | 2026-08-09 | 2026-08-13
in the last week of May | 2026-05-25 | 2026-06-01
in June last year | 2025-06-01 | 2025-07-01
the week before 3 May | 2026-05-03 | 2026-05-04
"""


@pytest.mark.parametrize("row", PERIODS.strip().splitlines())
def test_periods_are_read_in_the_users_zone(row):
    text, *bounds = row.split(" | ")
    expected = [
        far if bound == "-" else datetime.fromisoformat(bound).replace(tzinfo=PACIFIC)
        for bound, far in zip(bounds, (EARLIEST, LATEST), strict=True)
    ]
    assert list(find_period(f"lunch notes {text}", WEDNESDAY).period) == expected


def test_the_rest_is_without_the_words_for_the_period():
    assert find_period("Lunch before June 2026 with Kim", WEDNESDAY).rest.split() == [
        "lunch",
        "with",
        "kim",
    ]


@pytest.mark.parametrize("text", ["tomorrow", "next week", "before I moved", "on Mondays", "May"])
def test_what_names_no_past_period(text):
    assert find_period(text, WEDNESDAY) is None


def test_the_day_on_which_the_clocks_change_has_its_true_length():
    start, end = find_period("yesterday", datetime(2026, 3, 9, 9, tzinfo=PACIFIC)).period
    assert (end.astimezone(UTC) - start.astimezone(UTC)).total_seconds() == 23 * 3600


PIECES = """from to between and before until in on the next last this 0 29 31 31st 999 feb may 2028
    13/13/2026 friday week years ago for a - , end of at 11pm tomorrow flight anything ? İ winter"""


@settings(max_examples=400, deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from(PIECES.split()), max_size=9).map(" ".join),
    st.datetimes(datetime(2023, 1, 1), datetime(2030, 1, 1), timezones=st.just(PACIFIC)),  # noqa: DTZ001
)
def test_any_words_give_times_in_order(text, now):
    if named := find_period(text, now):
        assert named.period.start <= named.period.end
    if coming := asks_what_is_coming(f"anything on {text}", now):
        assert coming.start <= coming.end
    if (due := find_due(text, now, planned=True)) and due.over:
        assert due.over > max(due.at, now)
