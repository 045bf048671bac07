"""Lay results out as tables, JSON, terminal text and plots. Nothing is measured here."""
