"""A connection to Redis, whose errors say what to do and show no password."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from langmem_tools.errors import ConfigurationError, StoreError

_SCRIPT = files(__package__).joinpath("write.lua").read_text("utf-8")
# A script, because a Redis 7 that is full refuses even reads inside MULTI.
_SCORED_FROM = """return {
    redis.call('ZRANGEBYSCORE', KEYS[1], ARGV[1], '+inf', 'WITHSCORES'),
    redis.call('ZCARD', KEYS[1])
}"""
_DEFAULT_TIMEOUT = 20.0


class RedisConnection:
    """Keys are given without `prefix`, which keeps one store's keys apart from another's."""

    def __init__(self, url: str, prefix: str, timeout: float | None) -> None:
        self.prefix = prefix
        seconds = _DEFAULT_TIMEOUT if timeout is None else timeout
        defaults = {"socket_timeout": seconds, "socket_connect_timeout": seconds}
        # The URL cannot change these. We read replies as protocol 2 gives them. A write must not
        # be retried: the second run would see the first as a rival's, and report a failure.
        fixed = {"decode_responses": True, "protocol": 2, "retry": Retry(NoBackoff(), 0)}
        try:
            given = parse_url(url)  # type: ignore[no-untyped-call]
            self._client = redis.Redis.from_pool(redis.ConnectionPool(**defaults | given | fixed))
            with _errors():
                self._client.ping()
        except ValueError:
            raise ConfigurationError(
                "A URL in scope_stores cannot be read. Write redis://:password@host:6379/0, "
                "with the password percent-encoded."
            ) from None
        except TypeError:
            raise ConfigurationError(
                "A URL in scope_stores has a parameter that redis-py does not know. Remove it. "
                "For TLS, begin the URL with rediss://."
            ) from None
        self._script = self._client.register_script(_SCRIPT)
        self._scored_from = self._client.register_script(_SCORED_FROM)

    def read(self, *commands: tuple[object, ...]) -> list[Any]:
        """Run commands, each on one of this store's keys, in one round trip."""
        with _errors(), self._client.pipeline(transaction=False) as pipeline:
            for name, key, *arguments in commands:
                command: Any = (name, f"{self.prefix}{key}", *arguments)
                pipeline.execute_command(*command)  # type: ignore[no-untyped-call]
            return list(pipeline.execute())

    def scored_from(self, key: str, since: float) -> tuple[list[str], int]:
        """At one moment: a sorted set's members and scores from a score on, and its size."""
        with _errors():
            pairs, size = self._scored_from([self.prefix + key], [f"{since:.0f}"])
        return pairs, size

    def may_have_evicted(self) -> bool:
        """True too if the server will not say."""
        with _errors():
            try:
                info: Any = self._client.info()
            except redis.ResponseError:
                return True
        return (info.get("maxmemory_policy"), info.get("evicted_keys")) != ("noeviction", 0)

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
