"""One module for each file format. A reader yields a `RawRow` for each memory that it finds."""
