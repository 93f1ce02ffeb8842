"""The one search, from scores to words with times. `opening.py` chooses its kind."""
