"""Which model trains on, forgets or never sees which example, and running that."""
