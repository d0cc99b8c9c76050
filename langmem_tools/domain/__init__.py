"""A stored memory, identity and scopes, filters as data, validation and secrets. No I/O."""
