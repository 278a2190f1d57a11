"""The tools that act on this machine, one module per family."""
