"""A whole model: fitting it to a study, and keeping it in a file."""
