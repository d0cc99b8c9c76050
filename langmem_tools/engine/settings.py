"""The arguments of `MemoryEngine` that its views share, checked."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import get_args

from langmem_tools.domain.secrets import SecretsPolicy
from langmem_tools.errors import ConfigurationError
from langmem_tools.models import Weights


@dataclass(frozen=True)
class Settings:
    """The arguments of `MemoryEngine` with these names."""

    secrets: SecretsPolicy
    max_chars: int
    weights: Weights | None
    clock: Callable[[], datetime] | None
    token_counter: Callable[[str], int] | None
    timeout: float | None
    defer_scrub: bool

    def __post_init__(self) -> None:
        timeout = self.timeout
        requirements = {
            'secrets must be "reject", "redact" or "allow"': self.secrets
            in get_args(SecretsPolicy),
            "max_chars must be 1 or more": isinstance(self.max_chars, int) and self.max_chars > 0,
            "weights must be a langmem_tools.Weights": isinstance(self.weights, Weights | None),
            "clock must be a function": self.clock is None or callable(self.clock),
            "token_counter must be a function": self.token_counter is None
            or callable(self.token_counter),
            "timeout must be from 0 to a million seconds": timeout is None
            or (isinstance(timeout, int | float) and 0 <= timeout <= 1e6),
        }
        for requirement, is_met in requirements.items():
            if not is_met:
                raise ConfigurationError(f"{requirement}.")
