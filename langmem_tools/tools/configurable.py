"""`from_config` for the adapters that hand the tools to an agent."""

from typing import Any, Self

from langmem_tools.config import load_with_tools
from langmem_tools.config_file import Source
from langmem_tools.engine import MemoryEngine


class Configurable:
    """For a class that takes an engine and keyword options, and keeps the engine as `_engine`."""

    @classmethod
    def from_config(cls, source: Source = None, **overrides: Any) -> Self:
        """One with an engine of its own, from the `memory` and `tools.memory` of a file or dict.

        Each override is an option of this class, or else a setting of the engine.
        """
        settings, options = load_with_tools(cls.__init__, source, overrides)
        engine = MemoryEngine(**settings.arguments())
        try:
            return cls(engine, **options)  # type: ignore[call-arg]
        except BaseException:
            engine.close()
            raise

    @property
    def engine(self) -> MemoryEngine:
        """The engine behind the tools."""
        engine: MemoryEngine = self._engine  # type: ignore[attr-defined]
        return engine
