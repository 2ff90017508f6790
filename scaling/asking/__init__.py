"""All of `scaling ask`. Start at `ask.py`, and follow it to `loop.py`."""
