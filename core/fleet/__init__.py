"""The workers: supervision, tasks, mail and the operations on many at once."""
