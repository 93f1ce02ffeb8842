"""Transducers: the sum over their alignments, the joint that scores it in tiles, and their searches.

A cell (t, u) is frame t after u labels. From it, a blank leads to a later frame, and the next label to u + 1.
"""
