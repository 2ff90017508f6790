"""All of `scaling ask`. Start at `ask.py`, and follow it to `loop.py`. These words are used throughout:

- The spend is what the whole search may cost, and a budget is what one model may. Each is in FLOPs or in seconds.
- A price is what some runs take of the spend.
- A place is a budget and a number of training images. The goals are the places that the answer reports on.
- A trial is a run that the search chose. A round is some trials that are trained together, and the journal lists them.
- A pick is a family's best settings at a place, chosen on the validation images.
- A fresh seed trains a pick again, with a seed that had no part in the choice. Only these runs read the test images.
"""
