"""A stored memory, identity and scopes, filters as data, validation, the block's text. No I/O."""
