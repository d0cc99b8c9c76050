"""The `Store` protocol on PostgreSQL with pgvector."""

from langmem_tools.errors import needs_extra

with needs_extra("postgres"):
    from langmem_tools.storage.postgres.store import PostgresStore

__all__ = ["PostgresStore"]
