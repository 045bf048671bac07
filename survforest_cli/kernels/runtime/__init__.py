"""What compiled code runs on: compilation, its cache, vectors and random numbers."""
