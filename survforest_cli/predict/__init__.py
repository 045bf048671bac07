"""Use a model on a table: from its curves to the columns that `predict` gives."""
