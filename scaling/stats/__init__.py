"""Fits, frontiers, intervals and comparisons. Needs no torch."""
