"""Results as flat pandas DataFrames."""

from typing import Any

from langmem_tools.display.rows import table_of
from langmem_tools.errors import needs_extra
from langmem_tools.models import MemoryRecord

_TIMES = (
    "created_at",
    "updated_at",
    "expires_at",
    "last_accessed_at",
    "valid_from",
    "valid_until",
    "due_at",
)


def to_dataframe(result: object) -> Any:
    with needs_extra("pandas"):
        import pandas
    table = table_of(result)
    # What is read first comes first.
    columns = dict.fromkeys(["content", *table.columns, *MemoryRecord.model_fields])
    frame = pandas.DataFrame(
        [row.memory.model_dump() | row.cells for row in table.rows], columns=list(columns)
    )
    # Set, not inferred: a column of nothing but None must still compare with a time.
    return frame.astype(dict.fromkeys(_TIMES, "datetime64[us, UTC]"))
