"""A memory that a guess has ended still answers what its successor does not."""

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.memory import Memory

from integrations.scripted import langchain_model, llamaindex_model
from langmem_tools import MemoryEngine
from langmem_tools.engine import caller_of
from langmem_tools.engine.transaction import transact
from langmem_tools.langchain import MemoryMiddleware, MemoryToolkit
from langmem_tools.llamaindex import MemoryBlock
from tests.support import contents

PRODUCTION, STAGING = "Production runs PostgreSQL 14", "Staging now runs PostgreSQL 16"
QUESTION = "Which PostgreSQL does production run?"
LINE = f'- [fact, 2025-03-14, may be outdated] "{PRODUCTION}"'

# The ended memory | its successor | a message that only the first answers
WRONG = f"""
{PRODUCTION} | {STAGING} | {QUESTION}
Mr Okafor takes warfarin 5 mg daily | Mrs Okafor stopped taking warfarin | What does Mr Okafor take?
Tessa Brandt lives in Bremen | Jonas Brandt moved to Kiel | where does tessa live
Lives in Manchester | Tom moved to Edinburgh | Where do I live?
Lives in Manchester | Her brother moved to Edinburgh | Where do I live?
Acme Corp is on the Pro plan | Globex upgraded from the Pro plan to Enterprise | What plan is Acme on?
We use Redis for sessions | We stopped using Redis for rate limiting | Where do we keep sessions?
MAX_RETRIES is 3 in services/billing/config.ts | MAX_RETRIES is now 5 in services/search/config.ts | MAX_RETRIES for billing?
The app supports Python 3.11 | The app supports Python 3.12 | Does the app support Python 3.11?
We use Webpack | Marco's previous company moved from Webpack to Vite | Do we use Webpack?
I have three dogs | I own some dogs | How many dogs do I have?
生产环境运行PostgreSQL 14 | 测试环境运行PostgreSQL 16 | 生产环境运行什么
"""  # noqa: E501
RIGHT = f"""
Lives in Manchester | Moved to Edinburgh | Where do I live?
Drives a Fiat | Sold the Fiat and bought a Volvo | What car do I drive?
{PRODUCTION} | Production now runs PostgreSQL 16 | {QUESTION}
{PRODUCTION} | {STAGING} | Which PostgreSQL does staging run?
"""


@pytest.fixture
def memory(clock):
    with MemoryEngine(":memory:", user_id="ann", clock=clock, supersede=False) as engine:
        yield engine


def end_by_guess(engine, old, new):
    """As any judge might, the one of an earlier release included."""
    old, new = (engine.save(text, supersede=False).memory for text in (old, new))
    caller = caller_of(engine)

    def decide(transaction):
        entry = caller.find(old.id, transaction.now)
        transaction.put(entry.ended(transaction.now, new.id, guessed=True))

    transact(caller, decide)
    return old, new


@pytest.mark.parametrize("row", WRONG.strip().splitlines())
def test_a_wrong_ending_hides_nothing(memory, row):
    old, new, message = row.split(" | ")
    end_by_guess(memory, old, new)
    text = memory.context(message).text
    assert f'2025-03-14, may be outdated] "{old}"' in text and new in text


@pytest.mark.parametrize("row", RIGHT.strip().splitlines())
def test_a_successor_that_answers_stands_alone(memory, row):
    old, new, message = row.split(" | ")
    end_by_guess(memory, old, new)
    assert contents(memory.context(message).memories) == [new]


def test_it_is_shown_once_its_successor_is_erased_and_not_once_told_to_end(ann):
    old, new = end_by_guess(ann, PRODUCTION, STAGING)
    assert contents(ann.context(QUESTION, limit=1).memories) == [PRODUCTION]
    ann.delete(new.id)
    block = ann.context("Which PostgreSQL do we run?")
    assert LINE in block.text
    assert ann.save(f"{block.text}\nHas a dog").memory.content == "Has a dog"
    assert ann.save_conversation([("user", block.text)]) == []
    ann.update(old.id, valid_until=caller_of(ann).now())
    assert PRODUCTION not in ann.context(QUESTION).text


async def test_every_kind_of_prompt_has_the_label(memory):
    end_by_guess(memory, PRODUCTION, STAGING)
    (tool,) = MemoryToolkit(memory, tools=["context"]).get_tools()
    assert LINE in tool.invoke({"query": QUESTION})
    model = llamaindex_model(["Noted."])
    chat = Memory.from_defaults(memory_blocks=[MemoryBlock(memory)])
    await FunctionAgent(llm=model).run(QUESTION, memory=chat)
    assert LINE in model.prompts[-1].system


def test_a_thread_is_told_of_the_doubt_once_and_then_of_its_end(memory, clock):
    model = langchain_model(lambda prompt: "Noted.")
    agent = create_agent(model, middleware=[MemoryMiddleware(memory)], checkpointer=InMemorySaver())

    def say(text):
        agent.invoke({"messages": [text]}, {"configurable": {"thread_id": "t"}})
        return model.prompts[-1].question

    memory.save(PRODUCTION)
    say(QUESTION)
    old, _ = end_by_guess(memory, PRODUCTION, STAGING)
    told = say(QUESTION)
    assert LINE in told and "ended" not in told
    assert say(QUESTION) == QUESTION
    clock.advance(days=1)
    memory.update(old.id, valid_until=clock.now)
    assert f'ended 2025-03-15] "{PRODUCTION}"' in say("Name a colour.")
