"""Arrow shards: the index of a user's files, and packs."""
