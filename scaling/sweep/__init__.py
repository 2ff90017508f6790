"""From sweep files to a plan of resolved runs. Nothing here starts a process."""
