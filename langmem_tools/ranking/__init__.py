"""Which memories answer a query, which a request names, and which a new one outdates."""
