"""Key-value items under namespaces, as LangGraph's store wants them."""

from langmem_tools.engine.items.items import Hit, Items, check_none_unassigned
from langmem_tools.engine.items.layout import NOBODY, Item, Namespace, Path, Put
from langmem_tools.engine.items.values import whole_text

__all__ = [
    "NOBODY",
    "Hit",
    "Item",
    "Items",
    "Namespace",
    "Path",
    "Put",
    "check_none_unassigned",
    "whole_text",
]
