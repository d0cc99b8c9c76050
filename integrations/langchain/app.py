"""A LangChain chat agent that remembers you from one run to the next.

pip install ".[langchain]" langchain-openai
python integrations/langchain/app.py openai:gpt-4.1-mini --user ann
"""

import argparse
import uuid
from collections.abc import Iterable, Iterator

from langchain.agents import create_agent
from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel
from langgraph.checkpoint.memory import InMemorySaver

from langmem_tools import MemoryEngine
from langmem_tools.langchain import MemoryMiddleware


def chat(
    model: BaseChatModel, memory: MemoryEngine, user: str, lines: Iterable[str], *, learn: bool
) -> Iterator[str]:
    middleware = MemoryMiddleware(engine=memory, learn=model if learn else None)
    agent = create_agent(model, middleware=[middleware], checkpointer=InMemorySaver())
    config = {"configurable": {"user_id": user, "thread_id": uuid.uuid4().hex}}
    for line in lines:
        yield agent.invoke({"messages": [("user", line)]}, config)["messages"][-1].text
    middleware.flush()


def typed_lines() -> Iterator[str]:
    try:
        while line := input("you> ").strip():
            yield line
    except (EOFError, KeyboardInterrupt):
        print()


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Chat with memory. An empty line ends the chat.")
    parser.add_argument("model", help="provider:name, such as openai:gpt-4.1-mini")
    parser.add_argument("--user", default="default")
    parser.add_argument("--store", help="the store's folder (default: your data folder)")
    parser.add_argument("--learn", action="store_true", help="also learn from each turn")
    options = parser.parse_args(argv)
    try:
        model = init_chat_model(options.model)
    except (ImportError, ValueError) as error:
        parser.error(str(error))
    with MemoryEngine(options.store) as memory:
        for answer in chat(model, memory, options.user, typed_lines(), learn=options.learn):
            print(f"agent> {answer}")


if __name__ == "__main__":
    main()
