"""Show what a model has learned: which features matter, and how."""
