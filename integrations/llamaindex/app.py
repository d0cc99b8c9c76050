"""A LlamaIndex chat agent that remembers you from one run to the next.

pip install ".[llamaindex]" llama-index-llms-openai
python integrations/llamaindex/app.py openai:gpt-4.1-mini --user ann
"""

import argparse
import asyncio
import importlib

from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.llms import LLM

from langmem_tools import MemoryEngine
from langmem_tools.llamaindex import AppendOnlyMemory, MemoryBlock, MemoryToolSpec

PROVIDERS = {
    "openai": "OpenAI",
    "anthropic": "Anthropic",
    "google_genai": "GoogleGenAI",
    "ollama": "Ollama",
}


def load_model(name: str) -> LLM:
    provider, _, model = name.partition(":")
    if provider not in PROVIDERS or not model:
        raise ValueError(f"Name the model as provider:name, with one of: {', '.join(PROVIDERS)}.")
    try:
        module = importlib.import_module(f"llama_index.llms.{provider}")
    except ImportError:
        raise ValueError(
            f"Run: pip install llama-index-llms-{provider.replace('_', '-')}"
        ) from None
    return getattr(module, PROVIDERS[provider])(model=model)


def chat(llm: LLM, memory: MemoryEngine, *, learn: bool) -> None:
    block = MemoryBlock(engine=memory, learn=llm if learn else None)
    history = AppendOnlyMemory.from_defaults(memory_blocks=[block])
    agent = FunctionAgent(llm=llm, tools=MemoryToolSpec(engine=memory).to_tool_list())

    async def answer(line: str) -> str:
        return str(await agent.run(line, memory=history))

    with asyncio.Runner() as runner:
        try:
            while line := input("you> ").strip():
                print(f"agent> {runner.run(answer(line))}")
        except (EOFError, KeyboardInterrupt):
            print()
    block.flush()


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Chat with memory. An empty line ends the chat.")
    parser.add_argument("model", help="provider:name, such as openai:gpt-4.1-mini")
    parser.add_argument("--user", default="default")
    parser.add_argument("--store", help="the store's folder (default: your data folder)")
    parser.add_argument("--learn", action="store_true", help="also learn from each turn")
    options = parser.parse_args(argv)
    try:
        llm = load_model(options.model)
    except ValueError as error:
        parser.error(str(error))
    with MemoryEngine(options.store, user_id=options.user) as memory:
        chat(llm, memory, learn=options.learn)


if __name__ == "__main__":
    main()
