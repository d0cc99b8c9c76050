from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from langmem_tools.language.due import find_due

LONDON = ZoneInfo("Europe/London")
WEDNESDAY = datetime(2026, 8, 12, 12, tzinfo=LONDON)

# text | at | over. A `*` marks a memory typed as a plan. The year is 2026 unless given.
DUE = """
Interview is tomorrow | 08-13 | 08-14
Job interview tomorrow at 11am | 08-13 11:00 | 08-14
Has a physio appointment next Tuesday at 3pm. | 08-18 15:00 | 08-19
Has a haircut next Friday at 4:30 p.m. | 08-14 16:30 | 08-22
*The annual appraisal is on 20 August | 08-20 | 08-21
*Is writing the mid-year report all this week | 08-16 | 08-17
*Takes the bus this week while the car is in the garage | 08-16 | 08-17
Driving test next Thursday | 08-20 | 08-21
Dentist on Friday at 9.15 | 08-14 09:15 | 08-15
Has a meeting with the bank on Monday at 2 | 08-17 14:00 | 08-18
The plumber is coming this Saturday morning | 08-15 09:00 | 08-16
Is seeing Hamlet tonight | 08-12 19:00 | 08-13
Dinner with Sam tonight at 8 | 08-12 20:00 | 08-13
I'm meeting Jo for coffee the day after tomorrow | 08-14 | 08-15
Flies to Rome on 3 September | 09-03 | 09-04
Leaves for Rome on Friday | 08-14 | 08-15
Sister's wedding is on Saturday, September 5th | 09-05 | 09-06
The conference is in October | 10-01 | 11-01
Is going to Peru for a fortnight in November | 11-01 | 12-01
Is going skiing in February | 2027-02-01 | 2027-03-01
Is flying to Riga in two weeks for a long weekend | 08-26 | 09-02
Has a 3-day workshop on Monday | 08-17 | 08-21
Is on holiday from 3 to 10 September | 09-03 | 09-11
Is away 28 August - 4 September | 08-28 | 09-05
Trip to Kenya Dec 28 to Jan 6 | 12-28 | 2027-01-07
Is in Berlin for the offsite from Monday to Friday | 08-17 | 08-22
Is on holiday from 10 to 20 August | 08-20 | 08-21
Is on leave until 1 September | 09-01 | 09-02
No deploys until Monday | 08-17 | 08-18
Is working from home today | 08-12 | 08-13
Is staying in Porto this week | 08-16 | 08-17
Parents are visiting next weekend | 08-22 | 08-24
Parents are visiting for the next two weeks | 08-26 | 08-27
Has to file the report by end of month | 08-31 | 09-01
Needs to send the slides by the end of the week | 08-14 | 08-17
The grant proposal is due on 30 September | 09-30 | 10-01
Will call the landlord on Monday | 08-17 | 08-18
Remind me to water the plants tomorrow evening | 08-13 19:00 | 08-14
Booked a table for Friday at 7:30pm | 08-14 19:30 | 08-15
The review was moved to next Monday | 08-17 | 08-18
The interview was moved from Friday to Monday | 08-17 | 08-18
Surgery is scheduled for 2026-09-14 at 08:00 | 09-14 08:00 | 09-15
Maintenance window is this Saturday at 02:00 UTC | 08-15 03:00 | 08-16
Has a call in two hours | 08-12 14:00 | 08-13
Exam is a week on Friday | 08-21 | 08-22
Viva is two weeks from today | 08-26 | 08-27
The audit is on Tuesday next week | 08-18 | 08-19
Has a scan on the 20th | 08-20 | 08-21
Flight on 9/10/2026 | 10-09 | 10-10
Flight on 10/9/2026 | 09-10 | 10-10
Leo's birthday party is on Saturday | 08-15 | 08-16
Dr. Shah is coming tomorrow | 08-13 | 08-14
The parcel arrives tomorrow | 08-13 | 08-14
The launch is next week | 08-17 | 08-24
Has an exam on Monday and needs to revise | 08-17 | 08-18
Has a scan tomorrow and an interview on 2 September | 08-13 | 09-03
Flies to Oslo on Friday and is coming back on 30 August | 08-14 | 08-31
The security audit starts next Monday | 08-17 | 09-17
*Lunch with Ana on Friday | 08-14 | 08-15
*Book fair, 17 October | 10-17 | 10-18
Car service is on Thursday | 08-13 | 08-14
My review with HR is on Monday | 08-17 | -
The piano tuning is on 3 September | 09-03 | -
The audit results are due next week | 08-23 | 08-24
Is allergic to penicillin, confirmed by a test tomorrow | 08-13 | -
Flying to Rome tomorrow, passport number is X1234567 | 08-13 | -
Has surgery tomorrow to fit a pacemaker | 08-13 | -
Is lactose intolerant according to the test due tomorrow | 08-13 | -
Has a heart murmur, to be checked at a scan on Friday | 08-14 | -
*Ship the billing API in Q4 | 10-01 | 2027-01-01
*Wants to run 10k by the end of 2027 | 2027-12-31 | 2028-01-01
*Wants to read twenty books this year | 12-31 | 2027-01-01
*Promised to send the fix by tomorrow noon | 08-13 12:00 | 08-14
*Agreed to cover for Max until the end of September | 09-30 | 10-01
*Promised a speech for Eva's anniversary party in November | 11-30 | 12-01
*Goes on vacation in three weeks and will be offline for ten days | 09-02 | 09-16
*Cycling tour in the last week of September | 09-24 | 10-01
*Trip to Wales in mid-October | 10-11 | 11-01
*Has to renew the certificate tomorrow | 08-13 | 08-14
*Is going to Chile next spring | 2027-03-01 | 2027-06-01
*Owes Lena a draft by Monday | 08-17 | 08-18
*Hands over the team next week | 08-17 | -
Has diabetes, with a check-up on Friday | 08-14 | -
Starts a new job on Monday | 08-17 | -
*Starts at Acme on 1 September | 09-01 | -
*Is moving to Oslo next month | 09-01 | -
Passport expires in May | 2027-05-01 | -
Lease ends on 30 November | 11-30 | -
Visa is valid until March 2028 | 2028-03-31 | -
Is vegan from tomorrow | 08-13 | -
From 1 October the rent is £900 | 10-01 | -
*Is getting married on 5 September | 09-05 | -
*Is picking up the new puppy on Saturday | 08-15 | -
The baby is due in January | 2027-01-01 | -
Retires in December | 12-01 | -
Ollie turns seven next week | 08-17 | -
*We are switching to Postgres next week | 08-17 | -
*Will live in Cork from September | 09-01 | -
Is allergic to latex and has a hospital appointment tomorrow | 08-13 | -
Has a dog called Rex who has a vet appointment on Friday | 08-14 | -
Lives in Leeds. Is visiting York tomorrow. | 08-13 | -
"""
NOT_DUE = """
Mum's birthday is on 9 September
*Dad's birthday is tomorrow
*Wedding anniversary is 14 October
Was born on 3 December
*Has yoga every Tuesday
*Book club meets on the first Tuesday of the month
Works from home on Fridays
Plays tennis on Tuesday
*Plays tennis on Tuesday
Team meeting is on Monday
Bin day is Thursday
Release day is now Tuesday
Standup moved to Tuesday
The shop is closed on Monday
Works Monday to Friday
The clinic is open from Monday until Friday
Rent is due on the 1st
*Pays the rent on the 1st
Visits her parents in December
Goes skiing in February
The fiscal year ends in March each year
Usually takes a holiday in September
Moved to Leeds in March
*Moved to Leeds in March
*Today adopted a dog
*Got engaged this week
*Ran a marathon on Sunday
*Had an interview on Monday
*Went to a wedding on 5 September
*The wedding on 3 July
*Interview was yesterday
*Conference on 3 March 2026
Started a new job this month
Has lived in Bath since October
Lived in Perth until December
Has been vegan since Monday
Is learning Greek this year
Learned Rust in two weeks
Can build a site in three days
Invoices must be paid within 30 days
Tokens expire in 24 hours
Refunds are processed in five days
Favourite month is October
Loves Paris in the spring
Gets hay fever in June
Prefers to travel in September
Favourite film is The Day After Tomorrow
Reads USA Today
Sister is called April
*Needs to buy a gift for June
The office is on the 3rd floor
The server listens on 2027
May need a new laptop
Christmas is on 25 December
*Cancelled the trip in October
*Is no longer going to the conference next week
Standup is at 9:30
The demo is on Friday afternoons
The annual fee is taken on 20 August
*Wants to learn the cello
"""


def moment(text):
    dated = text if text[4].isdigit() and text[2] == "-" else text[5:]
    year = "2026" if dated == text else text[:4]
    return datetime.fromisoformat(f"{year}-{dated}").replace(tzinfo=LONDON)


def due(text, said_at=WEDNESDAY):
    return find_due(text.lstrip("*"), said_at, planned=text.startswith("*"))


@pytest.mark.parametrize("row", DUE.strip().splitlines())
def test_coming_times(row):
    text, at, over = row.split(" | ")
    assert due(text) == (moment(at), None if over == "-" else moment(over))


@pytest.mark.parametrize("text", NOT_DUE.strip().splitlines())
def test_what_names_no_coming_time(text):
    assert due(text) is None


def test_days_follow_the_wall_clock_and_hours_do_not_when_the_clocks_change():
    eve = datetime(2026, 10, 24, 23, tzinfo=LONDON)
    at, over = due("Flight tomorrow at 9am", eve)
    assert at.astimezone(UTC) == datetime(2026, 10, 25, 9, tzinfo=UTC)
    assert over.astimezone(UTC) == datetime(2026, 10, 26, tzinfo=UTC)
    assert due("Flight in 6 hours", eve).at.astimezone(UTC).hour == 4


def test_a_long_note_is_not_ended_by_a_date_in_it():
    assert due("*The demo is tomorrow " + "with many more details " * 30) is None
