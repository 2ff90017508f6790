"""From settings and their scores to the settings to try next. It knows nothing of images, and needs no torch."""
