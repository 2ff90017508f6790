"""Readers of result tables, figures and the HTML report. Needs no torch."""
