"""The code in the manual, with a scripted model in the provider's place."""

import ast
import re
import sys
from types import SimpleNamespace

import pytest

from integrations.scripted import call, langchain_model, llamaindex_model
from tests.agents.extractors import reply
from tests.support import ROOT


def behave(prompt):
    if "Reply with JSON" in prompt.system:
        return reply("Deploys on Tuesdays")
    if prompt.question.startswith("Remember") and not prompt.said_by("tool"):
        return call("save_memory", content="Deploys on Tuesdays")
    return "Noted."


@pytest.mark.parametrize("page", ["tools", "langchain", "llamaindex", "learning"])
async def test_the_code_runs(page, tmp_path, monkeypatch, capsys, caplog):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("langchain.chat_models.init_chat_model", lambda _: langchain_model(behave))
    provider = SimpleNamespace(OpenAI=lambda model: llamaindex_model(behave))
    monkeypatch.setitem(sys.modules, "llama_index.llms.openai", provider)
    text = (ROOT / f"docs/{page}.md").read_text(encoding="utf-8")
    code = "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))
    if running := eval(compile(code, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), {}):
        await running
    assert "Deploys on Tuesdays" in capsys.readouterr().out
    assert not [record for record in caplog.records if record.name == "langmem_tools"]
