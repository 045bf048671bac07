"""The commands and their terminal output. No statistics here."""
