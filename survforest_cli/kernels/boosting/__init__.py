"""Gradient boosting of a hazard: its trees, their splits and their leaves."""
