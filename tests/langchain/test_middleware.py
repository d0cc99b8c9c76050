import asyncio
import json
import subprocess
import sys

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    PIIMiddleware,
    SummarizationMiddleware,
)
from langchain_core.messages import HumanMessage, SystemMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from integrations.scripted import call, langchain_model
from langmem_tools import ConfigurationError, MemoryEngine, memory_index
from langmem_tools.langchain import MemoryMiddleware
from tests.agent.extractors import Parrot, reply
from tests.support import contents, files_holding

THREAD = {"configurable": {"thread_id": "t"}}
TABS = "Prefers tabs over spaces"


def say(text):
    return {"messages": [("user", text)]}


def agent_with(middleware, script=lambda prompt: "Noted.", **options):
    model = langchain_model(script)
    return create_agent(model, middleware=[middleware], **options), model


def oldest_first(memory):
    return contents(memory.list_memories(limit=None))[::-1]


@pytest.mark.parametrize("is_async", [False, True])
async def test_context_is_searched_once_shown_every_call_and_never_kept(memory, is_async):
    id = memory.save(TABS).memory.id
    saver = InMemorySaver()
    script = [call("save_memory", content="Owns a cat"), "Done.", "Lyon."]
    agent, model = agent_with(
        MemoryMiddleware(engine=memory), script, system_prompt="Be brief.", checkpointer=saver
    )
    for question in ("Tabs or spaces?", "Name a French city."):
        run = agent.ainvoke if is_async else lambda *given: asyncio.to_thread(agent.invoke, *given)
        state = await run(say(question), THREAD)
    block = memory.context("Tabs or spaces?", touch=False).text
    assert TABS in block
    assert [p.system for p in model.prompts] == [f"Be brief.\n\n{block}"] * 3
    assert memory.get(id).access_count == 1
    assert state.keys() == {"messages"}
    assert TABS not in repr((saver.storage, saver.writes, saver.blobs))
    assert memory.count() == 2


def test_context_survives_an_interrupt_and_keeps_the_prompts_blocks(memory):
    memory.save(TABS)
    model = langchain_model([call("save_memory", content="Owns a cat"), "Done."])
    agent = create_agent(
        model,
        system_prompt=SystemMessage([{"type": "text", "text": "Be brief."}]),
        middleware=[MemoryMiddleware(memory), HumanInTheLoopMiddleware({"save_memory": True})],
        checkpointer=InMemorySaver(),
    )
    agent.invoke(say("Tabs or spaces?"), THREAD)
    agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), THREAD)
    assert [p.system.startswith("Be brief.") and TABS in p.system for p in model.prompts] == [
        True,
        True,
    ]


def test_context_stays_out_of_what_is_streamed(memory):
    memory.save(TABS)
    agent, model = agent_with(MemoryMiddleware(memory))
    chunks = list(agent.stream(say("Tabs or spaces?"), stream_mode=["updates", "values"]))
    assert TABS in model.prompts[0].system
    assert TABS not in repr(chunks) + json.dumps(chunks, default=vars)


def test_the_index_and_a_second_middleware(memory):
    memory.save("Owns a cat")
    other = memory.bind(user_id="bo")
    other.save(TABS)
    model = langchain_model(["Tabs."])
    middleware = [MemoryMiddleware(memory, index=True), MemoryMiddleware(other, prefix="bo_")]
    create_agent(model, middleware=middleware).invoke(say("Tabs or spaces?"))
    system = model.prompts[0].system
    assert memory_index(memory).strip() in system and TABS in system


def test_odd_messages_do_not_fail_a_turn(memory):
    memory.save(TABS)
    agent, model = agent_with(MemoryMiddleware(memory, record=True))
    image = HumanMessage([{"type": "image_url", "image_url": {"url": "data:image/png;base64,"}}])
    instructions = "Answer politely and cite your sources wherever that is possible. " * 300
    for message in (image, "bad \ud800", " " * 200_000 + "Hi", f"{instructions}\nTabs or spaces?"):
        assert agent.invoke({"messages": [message]})["messages"][-1].text == "Noted."
    assert TABS in model.prompts[-1].system


def test_a_user_must_be_named_before_the_model_is_asked(unbound):
    agent, model = agent_with(MemoryMiddleware(unbound))
    with pytest.raises(ConfigurationError, match="user_id"):
        agent.invoke(say("Hello"))
    assert model.prompts == []


@pytest.mark.parametrize(
    "options", [{"learn": True}, {"record": "yes"}, {"record": True, "writable_scopes": []}]
)
def test_bad_options_raise_at_once(memory, options):
    with pytest.raises(ConfigurationError):
        MemoryMiddleware(memory, **options)


def test_each_turn_is_recorded_once_and_is_not_recalled_into_its_own_chat(memory):
    agent, model = agent_with(
        MemoryMiddleware(memory, record=True), ["One.", "Two.", "?"], checkpointer=InMemorySaver()
    )
    agent.invoke(say("My cat is called Miso."), THREAD)
    agent.invoke(say("My cat is black."), THREAD)
    assert oldest_first(memory) == ["My cat is called Miso.", "One.", "My cat is black.", "Two."]
    agent.invoke(say("What is my cat called?"), {"configurable": {"thread_id": "other"}})
    assert ["Miso" in prompt.system for prompt in model.prompts] == [False, False, True]


@pytest.mark.parametrize("config", [THREAD, None])
def test_a_history_sent_again_brings_back_nothing_that_was_erased(memory, config):
    middleware = MemoryMiddleware(memory, record=True, learn=Parrot())
    agent, _ = agent_with(middleware)
    agent.invoke(say("I live in Paris."), config)
    assert middleware.flush() and memory.erase_user() == 3
    history = [("user", "I live in Paris."), ("assistant", "Noted.")]
    agent.invoke({"messages": history}, config)
    agent.invoke({"messages": [*history, ("user", "I own a cat.")]}, config)
    middleware.flush()
    assert contents(memory.list_memories(types=["fact"])) == ["I own a cat."]
    assert "Paris" not in str(oldest_first(memory))


def test_a_request_to_forget_is_neither_recorded_nor_learned(memory):
    memory.save("Lives in Paris")
    middleware = MemoryMiddleware(memory, record=True, learn=Parrot())
    script = [call("forget_memory", query="Lives in Paris"), "I have forgotten Paris.", "Hello."]
    agent, _ = agent_with(middleware, script, checkpointer=InMemorySaver())
    agent.invoke(say("Forget that I live in Paris."), THREAD)
    agent.invoke(say("Hi."), THREAD)
    middleware.flush()
    assert sorted(oldest_first(memory)) == ["Hello.", "Hi.", "Hi."]


def test_a_summary_is_not_recorded_and_doubles_no_turn(memory):
    summary = SummarizationMiddleware(
        langchain_model(lambda prompt: "A summary."), trigger=("messages", 5), keep=("messages", 2)
    )
    model = langchain_model(lambda prompt: f"Answer {prompt.question[-1]}")
    middleware = [summary, MemoryMiddleware(memory, record=True)]
    agent = create_agent(model, middleware=middleware, checkpointer=InMemorySaver())
    for number in range(5):
        state = agent.invoke(say(f"Question {number}"), THREAD)
    assert "A summary." in state["messages"][0].text
    assert oldest_first(memory) == [f"{w} {n}" for n in range(5) for w in ("Question", "Answer")]


@pytest.mark.parametrize("checkpointer", [None, InMemorySaver])
@pytest.mark.parametrize("tool", ["search_memory", "forget_memory"])
def test_a_turn_is_recorded_although_a_summary_drops_its_start(memory, tool, checkpointer):
    summary = SummarizationMiddleware(
        langchain_model(lambda prompt: "A summary."), trigger=("messages", 4), keep=("messages", 2)
    )
    calls = [call(name, query="yacht") for name in (tool, *["search_memory"] * 4)]
    recorder = MemoryMiddleware(memory, record=True, learn=Parrot())
    agent = create_agent(
        langchain_model([*calls, "Done."]),
        middleware=[summary, PIIMiddleware("email"), recorder],
        checkpointer=checkpointer and checkpointer(),
    )
    state = agent.invoke(say("I sold my yacht to bo@example.com"), THREAD)
    recorder.flush()
    assert "I sold" not in str(state)
    said = "I sold my yacht to [REDACTED_EMAIL]"
    assert oldest_first(memory).count(said) == (0 if tool == "forget_memory" else 2)
    assert memory.count(types=["message"]) == (0 if tool == "forget_memory" else 2)


def test_memories_join_a_system_message_that_is_among_the_messages(memory):
    memory.save(TABS)
    agent, model = agent_with(MemoryMiddleware(memory))
    state = agent.invoke({"messages": [("system", "Be brief."), ("user", "Tabs or spaces?")]})
    ((role, system), _) = model.prompts[0].messages
    assert role == "system" and system.startswith("Be brief.") and TABS in system
    assert state["messages"][0].content == "Be brief."


def test_the_engines_policy_keeps_from_the_model_what_pii_middleware_cannot():
    with MemoryEngine(":memory:", user_id="ann", pii="redact") as memory:
        memory.save("Her email address is ann@example.com")
        model = langchain_model(["Noted."])
        middleware = [PIIMiddleware("email"), MemoryMiddleware(memory)]
        create_agent(model, middleware=middleware).invoke(say("What is my email address?"))
    assert "Her email address is [REDACTED]" in model.prompts[0].system


async def test_one_middleware_serves_users_at_once_and_leaks_nothing(unbound):
    users = [f"user{number}" for number in range(4)]
    for user in users:
        unbound.bind(user_id=user).save(f"The locker belongs to {user}")
    parrot = Parrot()
    middleware = MemoryMiddleware(unbound, record=True, learn=parrot, index=True)
    agent, model = agent_with(middleware)
    runs = []
    for number, user in enumerate(users):
        given = (say(f"I am {user}. Whose locker?"), {"configurable": {"user_id": user}})
        runs.append(
            agent.ainvoke(*given) if number % 2 else asyncio.to_thread(agent.invoke, *given)
        )
    await asyncio.gather(*runs)
    assert await middleware.aflush()
    stored = [str(oldest_first(unbound.bind(user_id=user))) for user in users]
    for texts in (map(str, model.prompts), parrot.prompts, stored):
        named = sorted([user for user in users if user in text] for text in texts)
        assert named == [[user] for user in users]
    assert all("The locker belongs" in prompt.system for prompt in model.prompts)


def test_learning_does_not_hold_up_a_turn_and_keeps_its_order(memory):
    parrot = Parrot(hold=True)
    middleware = MemoryMiddleware(memory, learn=parrot)
    agent, _ = agent_with(middleware, checkpointer=InMemorySaver())
    for text in ("I own a cat.", "I own a dog.", "I own a cat."):
        agent.invoke(say(text), THREAD)
    assert not middleware.flush(timeout=0) and memory.count() == 0
    parrot.release.set()
    assert middleware.flush()
    assert [(m.content, m.confirmations, m.source) for m in memory.list_memories()] == [
        ("I own a dog.", 0, "conversation t"),
        ("I own a cat.", 1, "conversation t"),
    ]


def test_a_failing_model_fails_no_turn_and_its_words_reach_no_log_or_stream(memory, caplog):
    def fail(prompt):
        raise RuntimeError(prompt.question)

    middleware = MemoryMiddleware(memory, learn=langchain_model([fail, "Paris?", reply("Learned")]))
    agent, _ = agent_with(middleware)
    for _ in range(3):
        streamed = agent.stream(say("I live in Paris."), stream_mode="messages")
        assert [message.text for message, _ in streamed] == ["Noted."]
    middleware.flush()
    assert "RuntimeError" in caplog.text and "malformed" in caplog.text
    assert "Paris" not in caplog.text
    assert oldest_first(memory) == ["Learned"]


def test_a_store_that_fails_after_the_answer_fails_no_turn(memory, caplog):
    middleware = MemoryMiddleware(memory, record=True, learn=Parrot())
    agent, _ = agent_with(middleware, [lambda prompt: memory.close() or "Noted."])
    assert agent.invoke(say("Hello"))["messages"][-1].text == "Noted."
    assert middleware.flush()
    assert "not recorded" in caplog.text and "not learned from" in caplog.text


def test_nothing_pending_is_written_after_another_process_erases_the_user(folder):
    erase = (
        "import sys, langmem_tools as m; m.MemoryEngine(sys.argv[1], user_id='ann').erase_user()"
    )
    with MemoryEngine(folder, user_id="ann") as memory:
        parrot = Parrot(hold=True)
        middleware = MemoryMiddleware(memory, learn=parrot)
        agent, _ = agent_with(middleware)
        agent.invoke(say("I live in Paris."))
        agent.invoke(say("I work in Paris."))
        assert parrot.asked.wait(120)
        subprocess.run([sys.executable, "-c", erase, folder], check=True)
        agent.invoke(say("I own a cat."))
        parrot.release.set()
        middleware.flush()
        assert oldest_first(memory) == ["I own a cat."]
        assert not any("I work" in prompt for prompt in parrot.prompts)
        assert files_holding(folder, "Paris") == []


def test_an_erasure_during_a_turn_covers_that_turn(memory):
    middleware = MemoryMiddleware(memory, record=True, learn=Parrot())
    script = [lambda prompt: f"Erased {memory.erase_user()}.", "Hello."]
    agent, _ = agent_with(middleware, script, checkpointer=InMemorySaver())
    agent.invoke(say("I live in Paris. Erase my data."), THREAD)
    agent.invoke(say("Hi."), THREAD)
    middleware.flush()
    assert sorted(oldest_first(memory)) == ["Hello.", "Hi.", "Hi."]
