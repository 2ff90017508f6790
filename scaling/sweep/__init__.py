"""Sweep files, plans and launchers."""
