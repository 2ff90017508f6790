"""Finding the images that are related, and cutting held-out splits that keep them on one side."""
