"""The memories of some scopes in stock Redis, beside a main store."""

from langmem_tools.errors import needs_extra

with needs_extra("redis"):
    from langmem_tools.storage.redis.store import RedisStore

__all__ = ["RedisStore"]
