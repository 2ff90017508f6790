"""Figures and the HTML report. Needs no torch."""
