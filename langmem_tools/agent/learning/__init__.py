"""Learning from conversations with the developer's own chat model."""

from langmem_tools.agent.learning.task import learn

__all__ = ["learn"]
