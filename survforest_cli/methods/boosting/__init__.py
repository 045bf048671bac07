"""The booster, alone or as a correction to a forest."""
