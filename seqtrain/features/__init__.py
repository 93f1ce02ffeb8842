"""The front end: from stored features to the input of a scorer."""
