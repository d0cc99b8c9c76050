"""Key-value items under namespaces, as LangGraph's store wants them."""

from langmem_tools.engine.items.items import Hit, Items
from langmem_tools.engine.items.layout import Item, Namespace, Path, Put
from langmem_tools.engine.items.values import whole_text

__all__ = ["Hit", "Item", "Items", "Namespace", "Path", "Put", "whole_text"]
