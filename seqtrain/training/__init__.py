"""Models, and how they are trained: the window step, optimisers and the epoch loop."""
