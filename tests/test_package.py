import subprocess
import sys

import langmem_tools
from langmem_tools import MemoryEngine

# A name that is released stays for good: add to this list, and never take from it.
RELEASED = """
    AuditEvent ConfigurationError ConflictError ContextBlock Doubt EmbedderError Evaluation
    ForgetMatch Forgotten Imported InvalidInputError LangmemToolsError Match MemoryEngine
    MemoryRecord NotFoundError OnnxEmbedder RedactingFilter Results Saved StoreError Weights
    evaluate export_memories export_user import_memories learn memory_index
"""


def test_the_export_list():
    assert langmem_tools.__all__ == RELEASED.split()
    assert all(getattr(langmem_tools, name).__name__ == name for name in langmem_tools.__all__)


def test_the_top_of_the_package_imports_no_framework():
    program = "import sys; from langmem_tools import *; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert "langmem_tools.engine" in loaded
    assert not loaded & {"langchain_core", "langgraph", "llama_index", "mcp", "fastapi", "pandas"}


def test_a_first_context_waits_for_no_import_that_it_does_not_need(tmp_path):
    with MemoryEngine(tmp_path) as memory:
        memory.save("Likes green tea")
    program = (
        "import sys; from langmem_tools import MemoryEngine; "
        "assert MemoryEngine(sys.argv[1]).context('What tea do I like?').count; print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True).split()
    assert not {"asyncio", "chromadb", "httpx", "huggingface_hub", "yaml"}.intersection(loaded)
