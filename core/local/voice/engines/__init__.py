"""What runs in the speech engines' own processes. The router imports none of it."""
