"""The hooks by which results show as tables in Jupyter and become pandas DataFrames.

The work is in `display`, which is imported only when a hook is used.
"""

from collections.abc import Iterable
from typing import Any, ClassVar, SupportsIndex, TypeVar, overload

from pydantic import BaseModel

T = TypeVar("T")


class Tabular:
    __slots__ = ()

    def to_dataframe(self) -> Any:
        """A pandas DataFrame with a row for each memory and a column for each field and score."""
        from langmem_tools.display import to_dataframe

        return to_dataframe(self, Results._record.model_fields)

    def _repr_html_(self) -> str | None:
        from langmem_tools.display import to_html

        return to_html(self)


class Results(Tabular, list[T]):
    """A list of memories, matches or saves that shows as a table and has `to_dataframe()`.

    `of` is the class of the items, from which an empty DataFrame takes its columns.
    """

    # `MemoryRecord`, which `models` sets, because it imports this module.
    _record: ClassVar[type[BaseModel]]

    def __init__(self, items: Iterable[T] = (), of: type[T] | None = None) -> None:
        super().__init__(items)
        self._of = of

    @overload
    def __getitem__(self, index: SupportsIndex) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> "Results[T]": ...
    def __getitem__(self, index: SupportsIndex | slice) -> "T | Results[T]":
        if isinstance(index, slice):
            return Results(super().__getitem__(index), self._of)
        return super().__getitem__(index)
