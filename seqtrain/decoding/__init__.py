"""From score matrices to words, and from words to error rates."""
