"""What is done to a folder's SQLite file directly: reading it, and rewriting it."""

import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import closing
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from langmem_tools.errors import StoreError
from langmem_tools.storage.chroma.collection import Row
from langmem_tools.storage.manifest import DAMAGED_ADVICE

# In each query, `{}` stands for a list of parameters.
_ROWS = """
    SELECT embedding_id, key, coalesce(string_value, int_value)
    FROM embeddings JOIN embedding_metadata USING (id) WHERE %s ORDER BY embeddings.id
"""
_IDS = "SELECT embedding_id FROM embeddings JOIN embedding_metadata USING (id) WHERE key = ? AND %s"
ROWS_BY_ID = _ROWS % "segment_id IN (SELECT id FROM segments) AND embedding_id IN ({})"
IDS_BY_VALUE = _IDS % "string_value IN ({}) ORDER BY embeddings.id"
IDS_UP_TO = _IDS % "int_value <= ?"
ALL_IDS = "SELECT embedding_id FROM embeddings ORDER BY id"


def select(database: Path, query: str, *first: object, among: Sequence[str] = ()) -> list[Any]:
    """Read without SQLite's locks, which cannot keep out the copy of SQLite inside Chroma.

    So the caller must make sure that nobody wrote meanwhile.
    """
    query = query.format(", ".join("?" * len(among)))
    try:
        with closing(sqlite3.connect(f"{database.as_uri()}?immutable=1", uri=True)) as connection:
            return connection.execute(query, [*first, *among]).fetchall()
    except (sqlite3.Error, UnicodeError) as error:
        # Not the message, which can quote a damaged value.
        raise StoreError(
            f"{database} cannot be read ({type(error).__name__}). {DAMAGED_ADVICE}"
        ) from None


def as_rows(fields: Iterable[tuple[str, str, object]]) -> dict[str, Row]:
    return {id: {name: v for _, name, v in row} for id, row in groupby(fields, itemgetter(0))}


def vacuum(database: Path) -> None:
    """Rewrite the file, which leaves out the bytes of deleted rows."""
    try:
        with closing(sqlite3.connect(database)) as connection:
            connection.execute("VACUUM")
    except sqlite3.Error as error:
        advice = DAMAGED_ADVICE if "malformed" in str(error) else "Fix that, then call scrub()."
        raise StoreError(
            f"The memories are erased, but their bytes could not be scrubbed: {error}. {advice}"
        ) from error
