"""What the end-to-end benchmarks share: a terminal, a scripted model, workers, a private network."""
