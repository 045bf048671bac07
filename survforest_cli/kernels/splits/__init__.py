"""How each kind of tree finds the split of a node."""
