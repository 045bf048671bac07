"""The model for subjects who change: a hazard on three clocks, and how it is fitted."""
