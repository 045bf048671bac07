"""Find the columns that give the outcome away."""
