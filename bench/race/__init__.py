"""This product, Claude Code and fast-agent on the same scripted work: `python -m bench.race`."""
