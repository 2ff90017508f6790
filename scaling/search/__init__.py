"""From a question and the results so far to the next runs. Nothing here trains, or needs torch."""
