"""What a run is, and the folder that records it. Needs no torch."""
