"""A training run: its settings, the survey of its data, its epochs, and the folder that lets it resume."""
