"""Losses and their derivatives, and the supervision that they read."""
