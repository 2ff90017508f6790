"""Looking inside models: filters, positions, attention and speed."""
