"""Two agents, in two frameworks and two processes, share one memory.

The chat models are scripted: their tool calls are fixed, and their answers are
put together from what the tools return. The agent loops, the store and the
embedding model are real.
"""

import asyncio
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text
from scripted import Prompt, ToolCall, call, langchain_model, llamaindex_model

from langmem_tools import MemoryEngine

FORGOTTEN = "Ann prefers TypeScript in strict mode"

TELLING = {
    "I always use TypeScript in strict mode, and our database is PostgreSQL 15.": [
        call("save_memory", content=FORGOTTEN, type="preference"),
        call("save_memory", content="The team's database is PostgreSQL 15", topic="database"),
    ],
    "Never deploy on Fridays. Nobody is on call at the weekend.": [
        call(
            "save_memory",
            content="Never deploy on Fridays, because nobody is on call at the weekend",
            type="constraint",
        ),
    ],
    "We have just upgraded to PostgreSQL 17.": [
        call("save_memory", content="The team's database is PostgreSQL 17", topic="database"),
    ],
}
ASKING = {
    "Which database are we on?": call("search_memory", query="which database"),
    "Can we release this Friday?": call("get_memory_context", query="release this Friday"),
    "Forget my TypeScript preference.": call("forget_memory", query="my TypeScript preference"),
    "Do I like TypeScript?": call("search_memory", query="TypeScript"),
}

console = Console(highlight=False)


def tell_langchain(memory: MemoryEngine) -> None:
    from langchain.agents import create_agent

    from langmem_tools.langchain import MemoryToolkit

    tools = MemoryToolkit(engine=memory).get_tools()
    for said, calls in TELLING.items():
        agent = create_agent(langchain_model([calls, answer]), tools)
        messages = agent.invoke({"messages": [("user", said)]})["messages"]
        results = [message.text for message in messages if message.type == "tool"]
        show(said, calls, results, messages[-1].text)


async def ask_llamaindex(memory: MemoryEngine) -> None:
    from llama_index.core.agent.workflow import FunctionAgent

    from langmem_tools.llamaindex import MemoryToolSpec

    tools = MemoryToolSpec(engine=memory).to_tool_list()
    for said, move in ASKING.items():
        output = await FunctionAgent(llm=llamaindex_model([move, answer]), tools=tools).run(said)
        results = [made.tool_output.content for made in output.tool_calls]
        show(said, [move], results, str(output))


def answer(prompt: Prompt) -> str:
    """The scripted model's last step: it reports what the tools said, and knows nothing else."""
    openings = {"Saved": "Noted", "Replaced": "Updated", "Deleted": "I have forgotten this"}
    sentences = []
    for result in prompt.said_by("tool"):
        first = re.search(r'\] (".*")$', result, re.MULTILINE)
        if first is None or result.startswith("Nothing"):
            sentences.append("I have nothing on that.")
        else:
            opening = openings.get(result.split()[0], "I remember")
            sentences.append(f"{opening}: {json.loads(first[1])}.")
    return " ".join(sentences)


def show(said: str, calls: list[ToolCall], results: list[str], answered: str) -> None:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold", width=5)
    grid.add_column(overflow="fold")
    grid.add_row("Ann", Text(said, "bold"))
    for made, result in zip(calls, results, strict=True):
        arguments = ", ".join(f"{name}={json.dumps(v)}" for name, v in made.arguments.items())
        grid.add_row("call", Text(f"{made.name}({arguments})", "cyan"))
        grid.add_row("", Text(result, "dim"))
    grid.add_row("agent", Text(answered, "green"))
    console.print(grid, "")


def run_part(part: str, folder: str) -> None:
    what = {"tell": "a LangChain agent saves", "ask": "a LlamaIndex agent recalls and forgets"}
    console.rule(f"Process {os.getpid()}: {what[part]}", align="left")
    with MemoryEngine(folder, user_id="ann") as memory:
        if part == "tell":
            tell_langchain(memory)
        else:
            asyncio.run(ask_llamaindex(memory))


def main() -> int:
    console.print(__doc__)
    with tempfile.TemporaryDirectory(prefix="langmem-demo-") as folder:
        for part in ("tell", "ask"):
            if status := subprocess.run([sys.executable, __file__, part, folder]).returncode:
                return status
            files = (path for path in Path(folder).rglob("*") if path.is_file())
            holding = sum(FORGOTTEN.encode() in path.read_bytes() for path in files)
            console.print(f'Files in the store that hold "{FORGOTTEN}": {holding}\n')
    return 0


if __name__ == "__main__":
    if len(sys.argv) == 3:
        run_part(*sys.argv[1:])
    else:
        sys.exit(main())
