"""The command line: its commands, and the process that runs them."""
