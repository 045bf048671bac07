"""The outcome, and the statistics of it that need no features."""
