import pytest

from langmem_tools.language.spelling import restatement_key
from tests.support import contents


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Prefers TypeScript strict mode.", "  prefers typescript   strict mode"),
        ("PREFERS DARK MODE!", "Prefers dark mode"),
        ("The user doesn’t drive", "User does not drive"),
        ("Can't swim", "Cannot swim"),
        ("Has two children", "Has 2 children"),
        ("Moves on March 3rd, 2025", "Moves on 3 March 2025"),
        ("Moves on 2025-03-03.", "Moves on 3rd of Mar 2025"),
        ("Lunch is at 1 PM", "Lunch is at 1 pm"),
        ("Lunch is at 1pm", "Lunch is at 1 pm"),
        ("Likes the cafe\u0301", "Likes the café"),
        ("喜欢喝茶。", "喜欢喝茶"),
    ],
)
def test_restatements_share_a_key(first, second):
    assert restatement_key(first) == restatement_key(second)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Alice reports to Bob", "Bob reports to Alice"),
        ("Likes coffee", "Does not like coffee"),
        ("Lives in Oslo", "Lived in Oslo"),
        ("The offset is 5", "The offset is -5"),
        ("The dose is 1.5 mg", "The dose is 15 mg"),
        ("The dose is 1,500 mg", "The dose is 1500 mg"),
        ("Writes C++", "Writes C#"),
        ("Writes C++", "Writes C"),
        ("Takes vitamin A", "Takes vitamin"),
        ("Logs are in /srv/App", "Logs are in /srv/app"),
        ("Pass -r to grep", "Pass -R to grep"),
        ("The field is userId", "The field is userID"),
        ("The code is x7Kq", "The code is x7kq"),
        ("The link carries 10 Mb", "The link carries 10 MB"),
        ("Works for US", "Works for us"),
        ('The label is "Save"', 'The label is "save"'),
        ("Start with cd ..", "Start with cd ."),
        ("The answer is 5!", "The answer is 5"),
        ("Is coming", "Is coming?"),
        ("Moves on 3 March", "Moves on 3 March 2025"),
        ("Moves on 3/4/2025", "Moves on 4/3/2025"),
        ("The area is x²", "The area is x2"),
        ("Mood is 🙂", "Mood is 🙁"),
        ("喜欢喝茶", "喜欢喝酒"),
        ("Kennt die Maße", "Kennt die Masse"),
        ("if x:\n  a\n  b", "if x:\n  a\nb"),
    ],
)
def test_different_statements_do_not(first, second):
    assert restatement_key(first) != restatement_key(second)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Name is Ann", "Name is Anna"),
        ("The orders service uses PostgreSQL 15", "Orders moved to MySQL"),
        ("Lives in Bergen", "Has moved and now lives in Turin"),
    ],
)
def test_an_update_lists_the_old_fact(memory, old, new):
    memory.save_many([old, "Collects stamps", "The boiler was serviced in May"])
    assert contents(memory.save(new).related) == [old]


def test_a_batch_relates_each_fact_to_at_most_three_earlier_ones(memory):
    saved = memory.save_many([*(f"The meeting is in room {n}" for n in range(5)), "Keeps bees"])
    assert [len(result.related) for result in saved] == [0, 1, 2, 3, 3, 0]
