"""Results as HTML tables for notebooks, and as pandas DataFrames."""

from langmem_tools.display.frames import to_dataframe
from langmem_tools.display.tables import to_html

__all__ = ["to_dataframe", "to_html"]
