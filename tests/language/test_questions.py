from datetime import UTC, datetime

import pytest

from langmem_tools.language.requests import asks_about_past, asks_what_is_coming

WEDNESDAY = datetime(2026, 8, 12, 12, tzinfo=UTC)

PAST = """
Where did I use to live?
where i used to work
What was my previous job?
What's my old phone number?
Before I moved, which gym did I go to?
What did we use before Postgres?
What were we using for logging back in March?
How did the interview go?
How was my trip?
When was my last dentist appointment?
What was the timeout before we raised it?
Who was my manager last year?
Where was I living in 2024?
Which editor did I prefer originally?
Did I ever own a motorbike?
Where have I lived?
How has my salary changed?
Remind me what car I had before this one
Who was my landlord when I lived in Hull? I need a reference.
What did I tell you yesterday?
Who delivered the milk before we moved?
What was the fee at the beginning of the year?
Which bank did we leave?
"""
PRESENT = """
Where do I live?
What did I say my address is?
What was my wifi password again?
What was it I said I'd bring?
I was wondering where my sister lives
I was hoping you could book something before Friday
What did we decide about the database?
Didn't we already fix that?
Where did I put the spare key?
What should I pack before I leave?
I'm used to Vim, which editor should I try?
Which library is used to parse dates?
How old is my nephew?
What is my last name?
Could you remind me of my shoe size?
The build was slow yesterday. Which CI do we use?
Go back to the previous step
"""
# question | first day | last day
COMING = """
What's coming up? | 08-12 | 2027-08-12
what’s coming up | 08-12 | 2027-08-12
Do I have anything planned? | 08-12 | 2027-08-12
Any upcoming trips? | 08-12 | 2027-08-12
When is my next appointment? | 08-12 | 2027-08-12
What are my plans? | 08-12 | 2027-08-12
What does my week look like? | 08-12 | 08-18
What is happening between now and Sunday? | 08-12 | 08-16
Any deadlines soon? | 08-12 | 09-11
Anything on this week? | 08-12 | 08-16
What do I have next month | 09-01 | 09-30
What's on my calendar tomorrow | 08-13 | 08-13
What's on today? | 08-12 | 08-12
What am I doing this weekend? | 08-15 | 08-16
Any plans for the weekend? | 08-15 | 08-16
Kim suggested Monday. Am I free? | 08-17 | 08-17
Does 3 September clash with anything? | 09-03 | 09-03
How does next week look? | 08-17 | 08-23
What have I got on for the rest of the month? | 08-12 | 08-31
What's due before Friday? | 08-12 | 08-13
Show my schedule for the next two weeks | 08-12 | 08-26
What's happening in October? | 10-01 | 10-31
Am I busy between 20 and 25 August? | 08-20 | 08-25
Is there anything I need to do tomorrow? | 08-13 | 08-13
What did I say I have on Friday? | 08-14 | 08-14
"""
NOT_COMING = """
What should I cook tomorrow?
What's the weather on Friday?
Do I have any allergies?
What did I have on Monday?
What was on my calendar last week?
Can you help with coming up with a name?
I have an interview coming up
Make me an exercise plan
What's the deploy schedule?
What's on the menu?
When is Mum's birthday?
"""


@pytest.mark.parametrize("text", [*PAST.strip().splitlines(), *PRESENT.strip().splitlines()])
def test_questions_about_the_past(text):
    assert asks_about_past(text) == (text in PAST.splitlines())


@pytest.mark.parametrize("row", COMING.strip().splitlines())
def test_questions_about_what_is_coming(row):
    text, *expected = row.split(" | ")
    start, end = asks_what_is_coming(text, WEDNESDAY)
    days = [str(day.date()).removeprefix("2026-") for day in (start, end - datetime.resolution)]
    assert days == expected


@pytest.mark.parametrize("text", NOT_COMING.strip().splitlines())
def test_other_messages_do_not_ask_what_is_coming(text):
    assert asks_what_is_coming(text, WEDNESDAY) is None
