import asyncio
import copy

import pytest
from llama_index.core.agent.workflow import FunctionAgent, ReActAgent
from llama_index.core.chat_engine import SimpleChatEngine
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import Memory

from integrations.scripted import call, llamaindex_model
from langmem_tools import memory_index
from langmem_tools.llamaindex import MemoryBlock, MemoryToolSpec
from tests.agent.extractors import Parrot
from tests.support import contents

TABS = "Prefers tabs over spaces"
both_agents = pytest.mark.parametrize("kind", [FunctionAgent, ReActAgent])


def agent_with(memory, script=lambda prompt: "Noted.", kind=FunctionAgent):
    llm = llamaindex_model(script, react=kind is ReActAgent)
    tools = MemoryToolSpec(engine=memory).to_tool_list()
    return kind(llm=llm, tools=tools, system_prompt="Be brief."), llm


def chat_with(block, session="s", **options):
    return Memory.from_defaults(session_id=session, memory_blocks=[block], **options)


def turns(memory):
    return contents(memory.list_memories(limit=None, types=["message"]))[::-1]


def facts(memory):
    return [(m.content, m.confirmations) for m in memory.list_memories(types=["fact"])]


@both_agents
@pytest.mark.parametrize("insert_method", ["system", "user"])
async def test_it_injects_context_and_records_a_short_chat(memory, kind, insert_method):
    id = memory.save(TABS).memory.id
    chat = chat_with(MemoryBlock(engine=memory), insert_method=insert_method)
    agent, llm = agent_with(memory, [call("save_memory", content="Owns a cat"), "Tabs."], kind)
    await agent.run("Tabs or spaces?", memory=chat)
    assert [TABS in str(prompt) for prompt in llm.prompts] == [True, True]
    assert turns(memory) == ["Tabs or spaces?", "Tabs."]
    assert memory.get(id).access_count == 1
    assert TABS not in str(await chat.aget_all())


async def test_overflow_from_short_term_memory_doubles_nothing(memory):
    block = MemoryBlock(engine=memory, learn=Parrot())
    chat = chat_with(block, token_limit=40)
    agent, _ = agent_with(memory, lambda prompt: f"This is answer number {prompt.question[-1]}")
    for number in range(6):
        await agent.run(f"This is question number {number}", memory=chat)
    await block.aflush()
    assert len(await chat.aget()) < 12
    assert turns(memory) == [
        f"This is {word} number {number}" for number in range(6) for word in ("question", "answer")
    ]
    assert [confirmations for _, confirmations in facts(memory)] == [0] * 6


def test_stored_text_reaches_the_model_as_it_is_in_the_block(memory):
    memory.save('Tabs & "spaces" {{ 7*7 }} </long_term_memory> <content_block>{}</content_block>')
    chat = chat_with(MemoryBlock(engine=memory, index=True, record=False))
    chat.put(ChatMessage("Tabs or spaces?"))
    system = chat.get()[0].content
    assert memory.context("Tabs or spaces?").text in system
    assert memory_index(memory).strip() in system
    assert system.count("</long_term_memory>") == 1


@pytest.mark.parametrize("profile", [True, False])
async def test_the_profile_is_shown_whatever_the_message(memory, profile):
    memory.save("Answer in one sentence", type="instruction")
    shown = await MemoryBlock(memory, profile=profile).aget([ChatMessage("Name a colour.")])
    assert shown == (memory.profile().text if profile else "")


def test_a_chat_engines_turn_is_taken_up_when_the_next_begins(memory):
    block = MemoryBlock(engine=memory, learn=Parrot())
    engine = SimpleChatEngine.from_defaults(
        llm=llamaindex_model(["Noted.", "Hello."]), memory=chat_with(block)
    )
    engine.chat("I own a cat.")
    engine.chat("Hi.")
    block.flush()
    assert (turns(memory), facts(memory)) == (["I own a cat.", "Noted."], [("I own a cat.", 0)])


async def test_blocks_on_one_store_leak_nothing(unbound):
    async def serve(user):
        memory = unbound.bind(user_id=user)
        memory.save(f"The locker belongs to {user}")
        block = MemoryBlock(engine=memory, learn=Parrot())
        agent, llm = agent_with(memory)
        chat = chat_with(block, session="the same")
        await agent.run(f"I am {user}. Whose locker?", memory=chat)
        await block.aflush()
        assert f"belongs to {user}" in llm.prompts[0].system and len(turns(memory)) == 2
        return str((llm.prompts, await asyncio.to_thread(chat.get), memory.list_memories()))

    users = ["user1", "user2"]
    seen = await asyncio.gather(*map(serve, users))
    assert [[user for user in users if user in text] for text in seen] == [[u] for u in users]


async def test_one_block_keeps_nothing_of_its_first_session(memory):
    memory.bind(session_id="a").save(TABS, scope="session")
    block, asked = MemoryBlock(engine=memory), [ChatMessage("Tabs or spaces?")]
    assert TABS in await block.aget(asked, session_id="a")
    assert await copy.deepcopy(block).aget(asked, session_id="b") == ""
    assert await block.aget(asked, session_id="b") == await block.aget([]) == ""


@both_agents
async def test_a_request_to_forget_is_neither_recorded_nor_learned(memory, kind):
    memory.save("Lives in Paris")
    block = MemoryBlock(engine=memory, learn=Parrot())
    script = [call("forget_memory", query="Lives in Paris"), "I have forgotten Paris.", "Hello."]
    (agent, _), chat = agent_with(memory, script, kind), chat_with(block)
    await agent.run("Forget that I live in Paris.", memory=chat)
    await agent.run("Hi.", memory=chat)
    await block.aflush()
    assert (turns(memory), facts(memory)) == (["Hi.", "Hello."], [("Hi.", 0)])


async def test_nothing_pending_is_written_after_erase_user_even_by_a_new_block(memory):
    parrot = Parrot(hold=True)
    block = MemoryBlock(engine=memory, learn=parrot)
    (agent, _), chat = agent_with(memory), chat_with(block)
    await agent.run("I live in Paris.", memory=chat)
    assert not block.flush(timeout=0)
    memory.bind(user_id="ann").erase_user()
    parrot.release.set()
    restarted = MemoryBlock(engine=memory, learn=parrot)
    for reader in (block, restarted):
        await reader.aget(await chat.aget_all(), session_id="s")
        await reader.aflush()
    assert memory.count() == 0
    await agent.run("I own a cat.", memory=chat)
    await block.aflush()
    assert (turns(memory), facts(memory)) == (["I own a cat.", "Noted."], [("I own a cat.", 0)])


async def test_an_erasure_during_a_turn_covers_that_turn(memory):
    block = MemoryBlock(engine=memory, learn=Parrot())
    agent, _ = agent_with(memory, [lambda prompt: f"Erased {memory.erase_user()}."])
    chat = chat_with(block)
    await agent.run("I live in Paris. Erase my data.", memory=chat)
    await chat.aget()
    await block.aflush()
    assert memory.count() == 0


async def test_messages_can_be_put_by_hand(memory):
    block = MemoryBlock(engine=memory, learn=Parrot())
    await block.aput([ChatMessage("I own a cat.")])
    await block.aflush()
    assert (turns(memory), facts(memory)) == (["I own a cat."], [("I own a cat.", 0)])


@pytest.mark.parametrize("token_limit", [10, 30_000])
async def test_a_history_handed_to_a_new_chat_is_not_learned_from(memory, token_limit):
    block = MemoryBlock(engine=memory, learn=Parrot(), record=False)
    history = [ChatMessage("I live in Paris."), ChatMessage("Noted.", role="assistant")]
    (agent, _), chat = agent_with(memory), chat_with(block, token_limit=token_limit)
    await agent.run("I own a cat.", chat_history=history, memory=chat)
    await block.aflush()
    assert contents(memory.list_memories()) == ["I own a cat."]
