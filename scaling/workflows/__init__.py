"""What each command that trains does, from top to bottom."""
