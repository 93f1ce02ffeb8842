"""`seqtrain build`: the other tasks in a row, from a corpus to a tuned recogniser and a verdict on it."""
