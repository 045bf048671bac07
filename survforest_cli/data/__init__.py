"""Reading and writing tables, the outcome, the time grid and the encoding of features."""
