"""Results as flat pandas DataFrames."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from pydantic.fields import FieldInfo

from langmem_tools.display.rows import case_rows, table_of
from langmem_tools.errors import needs_extra


def to_dataframe(result: object, fields: Mapping[str, FieldInfo]) -> Any:
    """A row for each memory, with a column for each of its `fields` even if there is no row."""
    with needs_extra("pandas"):
        import pandas
    if hasattr(result, "pass_rate"):
        return pandas.DataFrame(case_rows(result))
    table = table_of(result)
    # What is read first comes first.
    columns = dict.fromkeys(["content", *table.columns, *fields])
    frame = pandas.DataFrame(
        [row.memory.model_dump() | row.cells for row in table.rows], columns=list(columns)
    )
    times = [name for name in fields if fields[name].annotation in (datetime, datetime | None)]
    # Set, not inferred: a column of nothing but None must still compare with a time.
    return frame.astype(dict.fromkeys(times, "datetime64[us, UTC]"))
