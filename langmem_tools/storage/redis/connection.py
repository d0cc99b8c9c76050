"""A connection to Redis, whose errors say what to do and show no password."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from langmem_tools.errors import ConfigurationError, StoreError

_SCRIPT = files(__package__).joinpath("write.lua").read_text("utf-8")
_DEFAULT_TIMEOUT = 20.0


class Connection:
    def __init__(self, url: str, prefix: str, timeout: float | None) -> None:
        self.prefix = prefix
        seconds = _DEFAULT_TIMEOUT if timeout is None else timeout
        try:
            self._client = redis.Redis.from_url(
                url,
                decode_responses=True,
                socket_timeout=seconds,
                socket_connect_timeout=seconds,
                # A write that ran twice would find itself in the way, and seem to have failed.
                retry=Retry(NoBackoff(), 0),
                protocol=2,
            )
            with _errors():
                self._client.ping()
        except (ValueError, TypeError):
            raise ConfigurationError(
                "A URL in scope_stores cannot be read. Write redis://:password@host:6379/0, "
                "with the password percent-encoded."
            ) from None
        self._script = self._client.register_script(_SCRIPT)

    def read(self, *commands: tuple[object, ...]) -> list[Any]:
        """Run commands, each on one of this store's keys, at one moment."""
        with _errors(), self._client.pipeline() as pipeline:
            for name, key, *arguments in commands:
                command: Any = (name, f"{self.prefix}{key}", *arguments)
                pipeline.execute_command(*command)  # type: ignore[no-untyped-call]
            return list(pipeline.execute())

    def write(self, **job: object) -> bool:
        """Run write.lua. False if an owner is no longer as it was `seen`."""
        with _errors():
            return bool(self._script(args=[self.prefix, json.dumps(job)]))

    def names(self, kind: str) -> set[str]:
        """What follows `kind` in the keys that begin with it."""
        start = self.prefix + kind
        with _errors():
            return {key.removeprefix(start) for key in self._client.scan_iter(f"{start}*", 1000)}

    def close(self) -> None:
        self._client.close()


@contextmanager
def _errors() -> Iterator[None]:
    try:
        yield
    except redis.RedisError as error:
        raise StoreError(_explain(error)) from None


def _explain(error: redis.RedisError) -> str:
    # Never the error's own words: a mistyped URL puts the password where they quote the host.
    retry = "A write may or may not have arrived; it is safe to repeat the call."
    if isinstance(error, redis.AuthenticationError):
        return "Redis refused the password. Check the URL in scope_stores."
    if isinstance(error, redis.TimeoutError):
        return f"Redis did not answer in time. Check it, or raise `timeout`. {retry}"
    if isinstance(error, redis.ConnectionError):
        return f"Redis cannot be reached. Check that it runs where scope_stores says. {retry}"
    if isinstance(error, redis.OutOfMemoryError):
        return "Redis is out of memory, and nothing was written. Raise its maxmemory."
    return (
        f"Redis refused a command ({type(error).__name__}). Check that scope_stores names a "
        "database of a primary that is no cluster, and a user who may run scripts."
    )
