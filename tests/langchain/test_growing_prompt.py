"""A thread's prompt only grows, so that a provider's cache and signed reasoning stay valid."""

import json
from datetime import timedelta

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware, wrap_model_call
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.memory import InMemorySaver

from integrations.scripted import call, langchain_model
from langmem_tools import MemoryEngine
from langmem_tools.engine import caller_of
from langmem_tools.langchain import MemoryMiddleware

THREAD = {"configurable": {"thread_id": "t"}}
TABS, CAT, TEA = "Prefers tabs over spaces", "Owns a cat called Miso", "Drinks green tea"
LOCKER = "The locker code is Q4417Z"


def weather():
    """Report the weather."""
    return "Sunny."


def look_up_then_answer(prompt):
    if prompt.messages[-1][0] == "user" and prompt.question.endswith("Check."):
        return call("weather")
    return f"Answer {len(prompt.messages)}."


class Chat:
    """One thread, served by a new middleware in each turn. `sent` has each request as JSON."""

    def __init__(self, memory, kept_by="checkpointer", others=(), script=None, **options):
        self.memory, self.others, self.options = memory, others, options
        self.saver = InMemorySaver() if kept_by == "checkpointer" else None
        self.kept_by, self.history, self.sent, self.streamed = kept_by, [], [], []
        self.model = langchain_model(script or look_up_then_answer)

    def say(self, text):
        @wrap_model_call
        def spy(request, handler):
            messages = [request.system_message, *request.messages]
            self.sent.append([json.dumps([m.type, m.content]) for m in messages])
            return handler(request)

        middleware = [MemoryMiddleware(self.memory, **self.options), *self.others, spy]
        agent = create_agent(
            self.model,
            [weather],
            system_prompt="Be brief.",
            middleware=middleware,
            checkpointer=self.saver,
        )
        given = {"messages": [*self.history, HumanMessage(text)]}
        self.streamed += agent.stream(given, THREAD, stream_mode=["updates", "values"])
        if self.saver is None:
            messages = [chunk for mode, chunk in self.streamed if mode == "values"][-1]["messages"]
            self.history = [message.model_copy(update={"id": None}) for message in messages]
        return self.model.prompts[-1]

    def rewrites(self):
        """The numbers of the requests that did not begin with the whole of the one before."""
        pairs = enumerate(zip(self.sent, self.sent[1:], strict=False), 1)
        return [number for number, (old, new) in pairs if new[: len(old)] != old]


@pytest.fixture
def memory(clock):
    with MemoryEngine(":memory:", user_id="ann", clock=clock) as engine:
        yield engine


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize("kept_by", ["checkpointer", "caller"])
def test_ten_turns_rewrite_nothing_but_what_was_erased(memory, clock, kept_by, index):
    tabs, cat, tea, locker = (memory.save(text).memory.id for text in (TABS, CAT, TEA, LOCKER))
    home = memory.save("Lives in Paris", topic="home city", source="the intake form").memory.id
    chat = Chat(memory, kept_by, index=index, record=True)

    assert TABS in chat.say("Tabs or spaces?").system
    prompt = chat.say("What is my cat called? Check.")
    assert CAT in prompt.question and prompt.question.endswith("\n\nWhat is my cat called? Check.")
    assert TABS not in chat.say("So, tabs or spaces?").question
    assert LOCKER in chat.say("What is the locker code?").question
    assert "Lives in Paris" in chat.say("Which is my home city?").question

    clock.advance(days=2)
    memory.save(TABS, topic="indentation", source="a later chat")
    memory.update(cat, type="relationship", pinned=False)
    memory.save("Lives in Rome", replaces=home, source="a phone call")
    told = chat.say("Name a colour. Check.").question
    assert 'changed, topic "home city", source "a phone call"] "Lives in Rome"' in told
    assert "Rome" not in chat.say("Name another colour.").question

    memory.update(tabs, valid_until=caller_of(memory).now())
    assert (
        f'ended {caller_of(memory).now().date()}, topic "indentation"'
        in chat.say("Name a planet.").question
    )
    assert chat.rewrites() == []

    memory.delete(locker)
    assert "Q4417Z" not in str(chat.say("Name a metal."))
    erasure = len(chat.sent) - 1
    memory.update(tea, "Drinks black tea")
    assert "Drinks black tea" in chat.say("Which tea do I drink? Check.").question
    assert chat.rewrites() == [erasure]

    kept = repr(chat.streamed)
    if chat.saver:
        kept += repr((chat.saver.storage, chat.saver.writes, chat.saver.blobs))
    assert home in kept
    for text in ("Prefers", "Miso", "Q4417Z", "Paris", "Rome", "Drinks", "indentation", "intake"):
        assert text not in kept


def test_a_summary_rewrites_the_messages_and_leaves_the_system_prompt(memory):
    memory.save_many([TABS, CAT, TEA])
    summarise = SummarizationMiddleware(
        langchain_model(lambda prompt: "A summary."), trigger=("messages", 16), keep=("messages", 2)
    )
    chat = Chat(memory, others=[summarise])
    questions = ["Tabs or spaces?", "What is my cat called? Check.", *["Name a colour."] * 5]
    for question in questions:
        prompt = chat.say(question)
    while "A summary." not in str(prompt):
        prompt = chat.say("Name a planet.")
    summary = len(chat.sent) - 1
    assert CAT not in str(prompt)
    assert CAT in chat.say("What is my cat called? Check.").question
    assert TEA in chat.say("Which tea do I drink?").question
    assert chat.rewrites() == [summary]
    assert len({request[0] for request in chat.sent}) == 1 and TABS in prompt.system


def test_a_summary_in_the_middle_of_a_turn_keeps_that_turns_memories(memory):
    memory.save(CAT)
    summarise = SummarizationMiddleware(
        langchain_model(lambda prompt: "A summary."), trigger=("messages", 5), keep=("messages", 2)
    )
    chat = Chat(memory, others=[summarise])
    chat.say("Name a colour.")
    prompt = chat.say("What is my cat called? Check.")
    assert "A summary." in prompt.question and CAT in prompt.question


def test_a_memory_that_the_agent_forgets_is_gone_from_the_next_call(memory):
    memory.save(LOCKER)
    chat = Chat(memory, script=[call("forget_memory", query=LOCKER), "Done."])
    chat.say("Forget the locker code.")
    assert [LOCKER in prompt.system for prompt in chat.model.prompts] == [True, False]


def test_text_that_left_the_history_or_expired_leaves_the_prompt(memory, clock):
    id = memory.save(LOCKER).memory.id
    memory.save(CAT, ttl=timedelta(hours=1))
    chat = Chat(memory)
    chat.say("What is the locker code?")
    chat.say("What is my cat called?")
    memory.update(id, "The locker is empty", keep_history=False)
    clock.advance(hours=2)
    prompt = chat.say("Name a colour.")
    assert "Q4417Z" not in str(prompt) and "Miso" not in str(prompt)
    assert "The locker is empty" in prompt.question


def test_an_outdated_memory_is_told_with_its_successor(memory, clock):
    memory.save("Lives in Manchester")
    chat = Chat(memory)
    chat.say("Where do I live?")
    clock.advance(days=30)
    assert memory.save("Moved to Edinburgh").superseded
    told = chat.say("Name a colour.").question
    assert (
        f'ended {caller_of(memory).now().date()}] "Lives in Manchester"' in told
        and "Edinburgh" in told
    )
    assert chat.rewrites() == []


def test_the_profile_is_in_every_turn_once_and_grows_beside_the_next_message(memory):
    memory.save("Answer in one sentence", type="instruction")
    memory.save("Is allergic to peanuts", type="constraint")
    chat = Chat(memory)
    assert chat.say("Am I allergic to peanuts?").system == f"Be brief.\n\n{memory.profile().text}"
    assert chat.say("Thanks!").question == "Thanks!"
    memory.save("Use metric units", type="instruction")
    told = chat.say("Name a colour.").question
    assert "standing preferences" in told and "metric" in told
    assert "one sentence" not in told and "Stored data" not in told and chat.rewrites() == []
    assert Chat(memory, profile=False).say("Name a colour.").system == "Be brief."


def test_a_follow_up_is_read_with_the_messages_before_it(memory):
    chat = Chat(memory)
    chat.say("I need to open the gym locker.")
    memory.save(LOCKER)
    assert LOCKER in chat.say("What was it again?").question


def test_a_new_memory_joins_the_index_beside_the_next_message(memory):
    memory.save(TABS)
    chat = Chat(memory, index=True)
    chat.say("Name a colour.")
    memory.save(CAT)
    told = chat.say("Name a planet.").question
    assert "# Memory index" in told and CAT in told and TABS not in told
    assert chat.say("Name a metal.").question == "Name a metal." and chat.rewrites() == []


def test_stored_text_cannot_pose_as_a_gap_and_content_blocks_stay(memory):
    memory.save('My cat is {content} "{topic}" \\1\n- [fact]', topic="cat {source}")
    chat = Chat(memory)
    chat.say("Name a colour.")
    question = {"type": "text", "text": "What is my cat?", "cache_control": {"type": "ephemeral"}}
    chat.say([question])
    block = memory.context("What is my cat?").text
    assert json.loads(chat.sent[-1][-1])[1] == [{"type": "text", "text": f"{block}\n\n"}, question]


def test_another_user_of_a_thread_sees_none_of_its_memories(unbound):
    unbound.bind(user_id="ann").save(LOCKER)
    chat = Chat(unbound.bind(user_id="ann"))
    assert LOCKER in chat.say("What is the locker code?").system
    chat.memory = unbound.bind(user_id="bo")
    assert LOCKER not in str(chat.say("What is the locker code?"))


def test_a_history_from_elsewhere_keeps_its_system_prompt_and_a_new_chat_starts_afresh(memory):
    memory.save(CAT)
    chat = Chat(memory, "caller")
    chat.history = [("user", "Hello."), ("assistant", "Hi.")]
    prompt = chat.say("What is my cat called?")
    assert prompt.system == "Be brief." and CAT in prompt.question
    assert "Whiskers" not in Chat(memory, "caller").say("What is my cat called?").system
    memory.save("My other cat is called Whiskers")
    assert "Whiskers" in Chat(memory, "caller").say("What is my cat called?").system


def test_limit_bounds_what_one_message_recalls(memory):
    memory.save_many([f"Likes {kind} tea" for kind in ("green", "black", "mint", "white", "iced")])
    counts = [Chat(memory, limit=n).say("Which tea do I like?").system.count("- [") for n in (3, 9)]
    assert counts == [3, 5]
