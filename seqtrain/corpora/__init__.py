"""Data directories from other toolkits' corpora, and from each other."""
