"""The README and the manual: their code runs, their links lead somewhere, and they are complete."""

import ast
import asyncio
import inspect
import re
import sys
from types import SimpleNamespace

import pytest

import langmem_tools
from integrations.scripted import call, langchain_model, llamaindex_model
from langmem_tools import MemoryEngine, MemoryRecord
from tests.agent.extractors import reply
from tests.support import ROOT, code_in

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def behave(prompt):
    if "Reply with JSON" in prompt.system:
        return reply("Deploys on Tuesdays")
    if prompt.said_by("tool"):
        return prompt.result
    if prompt.question.startswith("Remember"):
        return call("save_memory", content="Deploys on Tuesdays")
    return "Noted."


def recall(prompt):
    return prompt.result if prompt.said_by("tool") else call("search_memory", query=prompt.question)


@pytest.mark.parametrize(
    ("page", "printed"),
    [
        ("README.md", "Deploys on Tuesdays"),
        ("docs/concepts.md", 'source "code review"] "Prefers TypeScript strict mode"'),
        ("docs/settings.md", ""),
        ("docs/storage.md", ""),
        ("docs/tools.md", "Deploys on Tuesdays"),
        ("docs/langchain.md", "Deploys on Tuesdays"),
        ("docs/llamaindex.md", "Deploys on Tuesdays"),
        ("docs/learning.md", "Deploys on Tuesdays"),
    ],
)
def test_the_code_runs(page, printed, tmp_path, monkeypatch, capsys, caplog):
    """With a scripted model in the provider's place."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("langchain.chat_models.init_chat_model", lambda _: langchain_model(behave))
    script = recall if page == "README.md" else behave
    provider = SimpleNamespace(OpenAI=lambda model: llamaindex_model(script))
    monkeypatch.setitem(sys.modules, "llama_index.llms.openai", provider)
    code = compile("\n".join(code_in(page)), page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    if running := eval(code, {}):
        asyncio.run(running)
    assert printed in capsys.readouterr().out
    assert (tmp_path / "memory").is_dir()
    assert not [record for record in caplog.records if record.name == "langmem_tools"]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(
        r"```.*?```|`[^`\n]*\]\([^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL
    )
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
    assert page == PAGES[0] or f"(docs/{page.name})" in PAGES[0].read_text(encoding="utf-8")


def test_the_reference_names_every_public_name_and_argument():
    words = set(re.findall(r"\w+", (ROOT / "docs/reference.md").read_text(encoding="utf-8")))
    verbs = {name for name in vars(MemoryEngine) if not name.startswith(("_", "a"))}
    names = {*langmem_tools.__all__, *verbs, *MemoryRecord.model_fields}
    for verb in (*verbs, "__init__"):
        names |= inspect.signature(getattr(MemoryEngine, verb)).parameters.keys() - {"self"}
    assert names - words == set()
    assert all(hasattr(MemoryEngine, f"a{verb}") for verb in verbs - {"bind", "from_config"})
