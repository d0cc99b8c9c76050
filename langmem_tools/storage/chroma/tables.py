"""The two things that are done to a folder's SQLite file directly. The caller holds the lock."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from langmem_tools.errors import StoreError
from langmem_tools.storage.chroma.collection import Row

_FIND = """
    SELECT embedding_id, key, coalesce(string_value, int_value)
    FROM embeddings JOIN embedding_metadata USING (id)
    WHERE id IN (SELECT id FROM embedding_metadata WHERE key = ? AND string_value IN ({}))
    ORDER BY embeddings.id
"""


def find(database: Path, field: str, values: Sequence[str]) -> Iterator[tuple[str, Row]]:
    """What Chroma's `get` with a filter returns, several times faster."""
    query = _FIND.format(", ".join("?" * len(values)))
    try:
        with closing(sqlite3.connect(database)) as connection:
            for id, fields in groupby(connection.execute(query, [field, *values]), itemgetter(0)):
                yield id, {name: value for _, name, value in fields}
    except sqlite3.Error as error:
        # Not the message, which can quote a damaged value.
        raise StoreError(
            f"{database} cannot be read ({type(error).__name__}). Restore it from a backup."
        ) from None


def vacuum(database: Path) -> None:
    """Rewrite the file, which leaves out the bytes of deleted rows."""
    try:
        with closing(sqlite3.connect(database)) as connection:
            connection.execute("VACUUM")
    except sqlite3.Error as error:
        raise StoreError(
            f"The memories are erased, but their bytes could not be scrubbed: {error}. "
            "Fix that, then call scrub()."
        ) from error
