"""Which memories a message needs, including those that it only implies."""
