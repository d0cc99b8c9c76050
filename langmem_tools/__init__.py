"""Long-term memory for LLM agents: one engine on Chroma, with no API key and no server."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from langmem_tools.agent.evaluation import Evaluation, evaluate
    from langmem_tools.agent.index import memory_index
    from langmem_tools.agent.learning import learn
    from langmem_tools.domain.screening import RedactingFilter
    from langmem_tools.embedding import OnnxEmbedder
    from langmem_tools.engine import MemoryEngine
    from langmem_tools.errors import (
        ConfigurationError,
        ConflictError,
        EmbedderError,
        InvalidInputError,
        LangmemToolsError,
        NotFoundError,
        StoreError,
    )
    from langmem_tools.models import (
        AuditEvent,
        ContextBlock,
        Doubt,
        ForgetMatch,
        Forgotten,
        Match,
        MemoryRecord,
        Results,
        Saved,
        Weights,
    )
    from langmem_tools.transfer import (
        Imported,
        export_memories,
        export_user,
        import_memories,
    )

__all__ = [
    "AuditEvent",
    "ConfigurationError",
    "ConflictError",
    "ContextBlock",
    "Doubt",
    "EmbedderError",
    "Evaluation",
    "ForgetMatch",
    "Forgotten",
    "Imported",
    "InvalidInputError",
    "LangmemToolsError",
    "Match",
    "MemoryEngine",
    "MemoryRecord",
    "NotFoundError",
    "OnnxEmbedder",
    "RedactingFilter",
    "Results",
    "Saved",
    "StoreError",
    "Weights",
    "evaluate",
    "export_memories",
    "export_user",
    "import_memories",
    "learn",
    "memory_index",
]

# A name is imported on first use, so that `--help` is instant. These modules are searched for it
# in order, the quickest to import first.
_MODULES = (
    "errors",
    "models",
    "domain.screening",
    "embedding",
    "engine",
    "agent.index",
    "transfer",
    "agent.learning",
    "agent.evaluation",
)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "admin":
            return importlib.import_module(f"{__name__}.admin")
        if name in __all__:
            modules = (importlib.import_module(f"{__name__}.{module}") for module in _MODULES)
            return next(getattr(module, name) for module in modules if hasattr(module, name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
