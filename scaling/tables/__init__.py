"""Anyone's results table in, and ours out. Needs no torch."""
