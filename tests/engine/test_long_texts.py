"""Long messages are read in parts, and long memories shown by their best passage."""

import json

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver

from integrations.scripted import langchain_model
from langmem_tools import MemoryEngine
from langmem_tools.langchain import MemoryMiddleware, MemoryToolkit
from tests.support import contents

NOTE = "KeyError: 'tenant_id' in the rate limiter means the auth middleware ran too late"
FOUR = ["Is vegetarian", "Drives a Skoda Octavia", "Daughter Mia plays the cello", "Lives in Leeds"]
ORDER = "Printer paper is ordered from Viking, on account 55120"
TRACE = """Traceback (most recent call last):
  File "/srv/app/api/routes.py", line 88, in handle
    response = await call_next(request)
  File "/srv/app/api/limits.py", line 41, in dispatch
    bucket = self.buckets[request.scope["tenant_id"]]
KeyError: 'tenant_id'"""
LOGS = "\n".join(
    f"2025-03-14T10:{n:02}:07Z INFO {job} finished batch={n * 37} in {n + 90}ms"
    for n, job in enumerate(["mailer", "indexer", "sweeper", "resizer"] * 10)
)
KEY = "The spare key is under the blue flowerpot."
MINUTES = [f"Item {n} of the agenda was discussed at length and put off." for n in range(120)]
RUNBOOK = " ".join(["The gate code is 4417.", *MINUTES[:60], KEY, *MINUTES[60:]])


@pytest.fixture(scope="module")
def notes():
    areas = ["billing", "search", "export", "login", "upload", "report"]
    shapes = [
        "The {} job runs in prod at night",
        "{} tests need Docker",
        "Errors in {} go to Sentry",
    ]
    shapes += ["The {} module is owned by team {}", "{} has a timeout of 30 s", "{} logs are JSON"]
    with MemoryEngine(":memory:", supersede=False) as memory:
        memory.save_many(shape.format(area, area[0]) for shape in shapes for area in areas)
        memory.save_many([NOTE, ORDER, *FOUR])
        yield memory


@pytest.mark.parametrize(
    ("message", "needed"),
    [
        (f"Getting this in prod, any idea?\n{TRACE}", [NOTE]),
        (f"{LOGS}\n{TRACE}\n{LOGS}\nWhat now?", [NOTE]),
        (f"{LOGS}\nOrder more paper for the printer.\nBest regards,\nAnn", [ORDER]),
        (f"{LOGS}\nWe have run out of printer paper.\n{LOGS}\nThanks!", [ORDER]),
        (
            "Busy week ahead. I need a recipe for Thursday's dinner. The car is making a noise, so "
            "tell me what a service might cost. Mia needs new strings before her concert. And "
            "could you find me a gym nearby? Thanks a lot, you are a great help as always.",
            FOUR,
        ),
        ("Book my car in for a service, and find a gym nearby; Mia needs new strings", FOUR[1:]),
    ],
    ids=["trace", "trace in logs", "order", "remark", "four topics", "one sentence"],
)
def test_each_part_gets_what_it_needs(notes, message, needed):
    assert set(needed) <= set(contents(notes.context(message).memories))


def test_a_paste_that_needs_nothing_gets_nothing(memory):
    memory.save_many(FOUR)
    assert memory.context(f"{LOGS}\n{TRACE}").count == 0


@pytest.mark.parametrize("budget", [45, 100, 800])
def test_a_long_memory_is_shown_by_its_best_passage(memory, budget):
    memory.save(RUNBOOK)
    block = memory.context("Where did we hide the extra door opener, the key?", max_tokens=budget)
    labels, _, passage = block.text.splitlines()[2].partition("] ")
    assert labels.endswith(", excerpt") and KEY in passage and json.loads(passage) in RUNBOOK
    assert block.tokens <= budget and contents(block.memories) == [RUNBOOK]
    assert memory.save(f"{block.text}\nHas a dog").memory.content == "Has a dog"


def test_it_leaves_room_for_others_and_is_whole_when_all_fits(memory):
    memory.save_many([RUNBOOK, "Bob has a spare key"])
    assert memory.context("Who has the spare key?", max_tokens=120).count == 2
    assert RUNBOOK in memory.context("Who has the spare key?", max_tokens=5000).text
    (tool,) = MemoryToolkit(memory, tools=["context"]).get_tools()
    assert KEY in tool.invoke({"query": "Where is the spare key?"})


def test_a_thread_gets_each_passage_once_and_its_checkpoint_none(memory):
    id, saver = memory.save(RUNBOOK).memory.id, InMemorySaver()
    model = langchain_model(lambda prompt: "Noted.")
    agent = create_agent(model, middleware=[MemoryMiddleware(memory)], checkpointer=saver)

    def say(text):
        agent.invoke({"messages": [text]}, {"configurable": {"thread_id": "t"}})
        return str(model.prompts[-1])

    assert "flowerpot" in say("Where is the spare key?")
    assert say("Where is the spare key?").count("flowerpot") == 1
    assert "4417" in say("What is the gate code?")
    assert "flowerpot" not in repr((saver.storage, saver.writes, saver.blobs))
    memory.delete(id)
    assert "flowerpot" not in say("Name a colour.")
