"""The Lightning parts: the module, its data and its callbacks."""
