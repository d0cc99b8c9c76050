"""Many people under one user, as a support agent has them."""

import pytest

from langmem_tools.tools import Toolbox
from tests.support import contents

NAMES = [
    "Mrs Chen",
    "Mr Chen",
    "Sam Okafor",
    "Sam Patel",
    "Ahmed",
    "Kimberly Ross",
    "Jonas",
    "Ines",
]
FOODS = ["shellfish", "sesame", "eggs", "celery", "mustard", "soya", "kiwi", "lupin"]


def save_clients(engine, labelled):
    engine.save_many(
        {"content": f"Is allergic to {food}", "subject": name, "type": "constraint"}
        if labelled
        else {"content": f"{name} is allergic to {food}", "type": "constraint"}
        for name, food in zip(NAMES, FOODS, strict=True)
    )


def foods_in(*blocks):
    return [food for food in FOODS if any(food in block.text for block in blocks)]


@pytest.mark.parametrize("labelled", [True, False])
def test_each_clients_constraint_is_shown_when_they_come_up(ann, labelled):
    save_clients(ann, labelled)
    own = ["Is allergic to latex", "Son Leo is allergic to cats", "Deploys must wait for review"]
    ann.save_many({"content": text, "type": "constraint"} for text in own)
    assert sorted(contents(ann.profile(query="Name a colour").memories)) == sorted(own)
    for message, food in [
        ("Book a table for Mrs Chen", "shellfish"),
        ("Send Sam Patel a birthday card", "celery"),
        ("ahmed is on line two", "mustard"),
        ("Is Kimberly coming?", "soya"),
    ]:
        assert foods_in(ann.profile(query=message)) == foods_in(ann.context(message)) == [food]
    history = [("user", "Jonas has arrived."), ("assistant", "Good.")]
    assert "kiwi" in ann.context("Make him something", history=history).text


def test_a_households_constraints_hold_in_every_turn(memory):
    memory.save("Leo is allergic to peanuts", type="constraint")
    memory.save("Cannot climb stairs", subject="Aunt May", type="constraint")
    assert memory.profile(query="Plan a weekend away").count == 2


@pytest.mark.parametrize("message", ["Tell me about Sam Okafor", "tell me about sam okafor"])
def test_a_full_name_leaves_out_a_namesake(memory, message):
    right = ["Sam Okafor runs the Lagos office", "Sam Okafor and Sam Patel share a desk"]
    memory.save_many([*right, "Sam Patel is a dentist", "Ada Okafor plays chess"])
    memory.save("Likes sailing", subject="Sam Patel")
    assert set(contents(memory.context(message).memories)) == set(right)
    assert "dentist" in memory.context("Tell me about Sam").text


def test_the_tools_subject_means_labelled_so_or_naming_them(ann):
    ann.save("Phone number is 555-0101", subject="sam okafor")
    ann.save("Called Sam Okafor about his phone bill")
    ann.save_many(["Sam Patel's phone number is 555-0177", "Phone number is 555-0199"])
    ann.save("Sam Patel must not be phoned", type="constraint")
    tools = {tool.name: tool.run for tool in Toolbox(ann).tools}
    for name, query in [("search", "phone"), ("search", ""), ("get_memory_context", "phone")]:
        run = tools.get(name) or tools["search_memory"]
        text = run({"query": query, "subject": "Sam Okafor"}).text
        assert "0101" in text and "bill" in text and "Patel" not in text and "0199" not in text
    forget = tools["forget_memory"]
    assert forget({"query": "phone number", "subject": "Ada Lovelace"}).artifact.deleted == []
    other = ann.search("555-0199")[0].memory.id
    assert forget({"query": other, "subject": "Sam Patel"}).artifact.deleted == []
    for subject, digits in [("Sam Patel", "0177"), ("Sam Okafor", "0101")]:
        (gone,) = forget({"query": "phone number", "subject": subject}).artifact.deleted
        assert digits in gone.memory.content
