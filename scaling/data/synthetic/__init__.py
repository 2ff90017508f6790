"""Images that are drawn, not stored."""
