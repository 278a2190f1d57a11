"""Each local tool, cold and warm, on a small and a large input."""
