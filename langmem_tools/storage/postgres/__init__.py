"""The `Store` protocol on PostgreSQL with pgvector.

store.py implements it. It reads through cache.py or shortlist.py, and writes through writer.py.
Below those are the rows' contents (rows.py), the tables (schema.py) and the pool (connection.py).
"""

from langmem_tools.errors import needs_extra

with needs_extra("postgres"):
    from langmem_tools.storage.postgres.store import PostgresStore

__all__ = ["PostgresStore"]
