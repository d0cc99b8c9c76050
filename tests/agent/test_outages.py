"""A turn goes on when the store or the embedder is down or hung."""

import subprocess
import sys
import threading

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.memory import Memory

from integrations.scripted import call, langchain_model, llamaindex_model
from langmem_tools import ConfigurationError, MemoryEngine, StoreError
from langmem_tools.agent.turn import Breakers, Deadline
from langmem_tools.langchain import MemoryMiddleware
from langmem_tools.llamaindex import MemoryBlock
from tests.chroma_server import ChromaServer
from tests.servers import Redis

TABS, CAT = "Prefers tabs over spaces", "Owns a cat called Miso"
THREAD = {"configurable": {"thread_id": "t"}}


class Provider:
    """Embeds by letters until it is told to fail or to hang."""

    def __init__(self):
        self.state, self.released = "up", threading.Event()

    def __call__(self, texts):
        if self.state == "down":
            raise ConnectionError(f"Could not embed {texts}")
        if self.state == "hung":
            self.released.wait()
        return [[1 + text.lower().count(letter) for letter in "abcstmo"] for text in texts]


@pytest.fixture
def provider():
    provider = Provider()
    yield provider
    provider.released.set()


@pytest.fixture
def memory(provider):
    with MemoryEngine(":memory:", user_id="ann", embedder=provider) as engine:
        engine.save_many([TABS, CAT])
        yield engine


async def in_langchain(memory, **options):
    model = langchain_model(["Noted."])
    agent = create_agent(model, middleware=[MemoryMiddleware(memory, record=True, **options)])
    return (await agent.ainvoke({"messages": ["Tabs or spaces?"]}))["messages"][-1].text


async def in_llamaindex(memory, **options):
    chat = Memory.from_defaults(memory_blocks=[MemoryBlock(memory, **options)])
    return str(await FunctionAgent(llm=llamaindex_model(["Noted."])).run("Tabs?", memory=chat))


both = pytest.mark.parametrize("turn", [in_langchain, in_llamaindex])


@both
@pytest.mark.parametrize("state", ["down", "hung"])
async def test_an_embedder_that_is_out_is_logged_or_raised(memory, provider, turn, state, caplog):
    provider.state = state
    limit = 0.3 if state == "hung" else None
    assert await turn(memory, time_limit=limit) == "Noted."
    assert "goes on without" in caplog.text and "Tabs" not in caplog.text
    with pytest.raises(StoreError):
        await turn(memory, time_limit=limit, on_error="raise")


async def test_a_server_that_is_down_fails_no_turn(tmp_path, provider):
    server = ChromaServer(tmp_path).start()
    try:
        memory = MemoryEngine(server.url, user_id="ann", embedder=provider)
    finally:
        server.kill()
    assert [await turn(memory, time_limit=0.5) for turn in (in_langchain, in_llamaindex)] == [
        "Noted."
    ] * 2


def test_sessions_in_a_redis_that_is_down_take_no_other_memory_along(tmp_path, caplog):
    with Redis() as server:
        stores = {"session": server.url}
        with MemoryEngine(tmp_path, user_id="ann", session_id="s", scope_stores=stores) as memory:
            memory.save_many([TABS, CAT, {"content": "Answer briefly", "type": "instruction"}])
            memory.save("Is editing the cat's tabs page", scope="session")
            model = langchain_model(lambda prompt: "Noted.")
            middleware = [MemoryMiddleware(memory, record=True)]
            agent = create_agent(model, middleware=middleware, checkpointer=InMemorySaver())
            agent.invoke({"messages": ["Tabs or spaces?"]}, THREAD)
            server.stop()
            agent.invoke({"messages": ["What is my cat called?"]}, THREAD)
            assert all(text in str(model.prompts[-1]) for text in (TABS, CAT, "Answer briefly"))
            assert "Redis cannot be reached" in caplog.text
            assert CAT in memory.context("my cat").text and memory.profile().count == 1
            strict = create_agent(model, middleware=[MemoryMiddleware(memory, on_error="raise")])
            with pytest.raises(StoreError, match="Redis"):
                strict.invoke({"messages": ["What is my cat called?"]})
            server.start()


def test_a_thread_keeps_its_memories_while_the_embedder_is_down_and_its_tools_say_so(
    memory, provider
):
    model = langchain_model(["Tabs.", call("save_memory", content="Likes tea"), "Sorry.", "Miso."])
    middleware = MemoryMiddleware(memory, limit=1)
    agent = create_agent(model, middleware=[middleware], checkpointer=InMemorySaver())
    agent.invoke({"messages": [TABS]}, THREAD)
    provider.state = "down"
    state = agent.invoke({"messages": ["I like tea."]}, THREAD)
    assert state["messages"][-2].status == "error" and "unavailable" in model.prompts[-1].result
    provider.state = "up"
    agent.invoke({"messages": [CAT.lower()]}, THREAD)
    assert len({prompt.system for prompt in model.prompts}) == 1 and TABS in model.prompts[0].system
    assert CAT in model.prompts[-1].question


def test_hung_calls_do_not_pile_up_and_hold_back_no_other_kind():
    breakers, released, started = Breakers(), threading.Event(), []

    def hang():
        started.append(threading.current_thread())
        released.wait()

    for _ in range(50):
        deadline = Deadline(60, breakers)
        deadline._start -= 60
        with pytest.raises(StoreError):
            deadline.run("search", hang)
    assert Deadline(60, breakers).run("read", lambda: 7) == 7
    assert len(started) <= 3
    released.set()
    for thread in threading.enumerate():
        if thread.name == "langmem-turn":
            thread.join()
    assert Deadline(60, breakers).run("search", lambda: 7) == 7


def test_a_process_exits_though_its_embedder_still_hangs(folder):
    program = """
import sys
from langchain.agents import create_agent
from integrations.scripted import langchain_model
from langmem_tools import MemoryEngine
from langmem_tools.langchain import MemoryMiddleware
from tests.agent.extractors import Parrot
import threading

hung = []
def embed(texts):
    if hung:
        threading.Event().wait()
    return [[1.0, len(text)] for text in texts]

memory = MemoryEngine(sys.argv[1], user_id="ann", embedder=embed)
memory.save("Owns a cat")
hung.append(True)
middleware = MemoryMiddleware(memory, record=True, learn=Parrot(), time_limit=0.5)
agent = create_agent(langchain_model(["Noted."]), middleware=[middleware])
print(agent.invoke({"messages": ["I live in Rome."]})["messages"][-1].text)
"""
    done = subprocess.run([sys.executable, "-c", program, folder], capture_output=True, timeout=120)
    assert (done.returncode, done.stdout) == (0, b"Noted.\n"), done.stderr


@pytest.mark.parametrize("adapter", [MemoryMiddleware, MemoryBlock])
@pytest.mark.parametrize(
    "options",
    [
        {"on_error": "ignore"},
        {"time_limit": 0},
        {"time_limit": "5"},
        {"limit": 0},
        {"profile": "no"},
    ],
)
def test_a_bad_option_raises_at_once_and_names_itself(memory, adapter, options):
    with pytest.raises(ConfigurationError, match=next(iter(options))):
        adapter(memory, **options)
