"""A trained recogniser, with all that is needed to use it, and the file that holds it."""
