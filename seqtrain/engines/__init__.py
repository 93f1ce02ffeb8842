"""The engines, which run a scorer and a criterion over a window of utterances, and update the weights."""
