from itertools import pairwise

import pytest
from llama_index.core.agent.workflow import FunctionAgent, ReActAgent
from llama_index.core.chat_engine import SimpleChatEngine
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import Memory

from integrations.scripted import call, llamaindex_model
from langmem_tools.llamaindex import AppendOnlyMemory, MemoryBlock, MemoryToolSpec

TABS, CAT, LOCKER = (
    "Prefers tabs over spaces",
    "Owns a cat called Miso",
    "The locker code is Q4417Z",
)


def save_then_answer(prompt):
    if prompt.messages[-1][0] == "user" and prompt.question.endswith("I drink tea."):
        return call("save_memory", content="Drinks tea")
    return f"Answer {len(prompt.messages)}."


def agent_with(memory, kind=FunctionAgent):
    llm = llamaindex_model(save_then_answer, react=kind is ReActAgent)
    return kind(llm=llm, tools=MemoryToolSpec(memory).to_tool_list(), system_prompt="Hi."), llm


def rewrites(llm):
    pairs = enumerate(pairwise(prompt.messages for prompt in llm.prompts), 1)
    return [number for number, (old, new) in pairs if new[: len(old)] != old]


@pytest.mark.parametrize("index", [False, True])
async def test_ten_turns_rewrite_nothing_but_what_was_erased(memory, index):
    _, cat, locker = (memory.save(text).memory.id for text in (TABS, CAT, LOCKER))
    agent, llm = agent_with(memory)
    chat = AppendOnlyMemory.from_defaults(session_id="s")

    async def say(text):
        # A server makes a new block for each request.
        chat.memory_blocks = [MemoryBlock(memory, index=index)]
        await agent.run(text, memory=chat)
        return llm.prompts[-1]

    assert TABS in (await say("Tabs or spaces?")).question
    assert CAT in (await say("What is my cat called?")).question
    await say("I drink tea.")
    assert LOCKER in (await say("What is the locker code?")).question
    memory.update(cat, "Owns a cat called Tofu")
    assert "Tofu" in (await say("Name a colour.")).question
    for _ in range(2):
        await say("Name a colour.")
    assert rewrites(llm) == []
    memory.delete(locker)
    assert "Q4417Z" not in str(await say("Name a metal."))
    erasure = len(llm.prompts) - 1
    await say("I drink tea.")
    await say("Name a planet.")
    assert rewrites(llm) == [erasure]
    assert "Miso" not in str(await chat.aget_all())


@pytest.mark.parametrize("kind", [FunctionAgent, ReActAgent])
@pytest.mark.parametrize("memory_class", [Memory, AppendOnlyMemory])
async def test_a_turn_keeps_its_prompt_while_its_tools_save(memory, memory_class, kind):
    memory.save(CAT)
    agent, llm = agent_with(memory, kind)
    chat = memory_class.from_defaults(memory_blocks=[MemoryBlock(memory)])
    await agent.run("Hello.", memory=chat)
    llm.prompts.clear()
    await agent.run("What is my cat called? I drink tea.", memory=chat)
    assert len(llm.prompts) == 2 and rewrites(llm) == [] and CAT in str(llm.prompts[1])


async def test_a_turn_has_its_memories_after_the_history_overflows(memory):
    memory.save(CAT)
    agent, llm = agent_with(memory)
    block = MemoryBlock(memory, record=False)
    chat = AppendOnlyMemory.from_defaults(memory_blocks=[block], token_limit=40)
    for _ in range(8):
        await agent.run("What is my cat called?", memory=chat)
    assert len(llm.prompts[-1].said_by("user")) < 8
    assert [str(prompt).count(CAT) for prompt in llm.prompts] == [1] * 8


def test_a_chat_engine_and_an_input_that_is_not_yet_in_the_history(memory):
    memory.save_many([TABS, CAT])
    llm = llamaindex_model(save_then_answer)
    chat = AppendOnlyMemory.from_defaults(memory_blocks=[MemoryBlock(memory)])
    engine = SimpleChatEngine.from_defaults(llm=llm, memory=chat)
    for text in ("Hello.", "Tabs or spaces?", "Name a colour."):
        engine.chat(text)
    assert rewrites(llm) == [] and TABS in llm.prompts[1].question
    assert CAT in chat.get(input="What is my cat called?")[-1].content
    assert CAT in chat.get(input=ChatMessage("What is my cat called?"))[-1].content
    chat.put(ChatMessage("Name a planet."))
    assert CAT not in str(chat.get())


@pytest.mark.parametrize("kind", [FunctionAgent, ReActAgent])
@pytest.mark.parametrize("system_prompt", ["Be brief.", None])
async def test_an_agent_gets_its_memories_and_no_second_system_message(memory, kind, system_prompt):
    memory.save("Answer in Spanish", type="instruction")
    memory.save(CAT)
    llm = llamaindex_model(["Miso."], react=kind is ReActAgent)
    chat = AppendOnlyMemory.from_defaults(memory_blocks=[MemoryBlock(memory)])
    await kind(llm=llm, system_prompt=system_prompt).run("What is my cat called?", memory=chat)
    (prompt,) = llm.prompts
    assert [role for role, _ in prompt.messages] in (["system", "user"], ["user"])
    assert CAT in prompt.question and "Answer in Spanish" in prompt.question


def test_a_system_message_in_the_history_takes_the_first_memories(memory):
    memory.save(CAT)
    history = [ChatMessage("Be brief.", role="system"), ChatMessage("What is my cat called?")]
    chat = AppendOnlyMemory.from_defaults(chat_history=history, memory_blocks=[MemoryBlock(memory)])
    system, question = chat.get()
    assert (CAT in system.content, question) == (True, history[1])
