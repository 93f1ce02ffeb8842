"""Graphs and lattices as flat arc arrays, and the sums over their paths. Scores are natural logs; higher is better."""
