"""The agent loop, the local tools and the fleet."""

VERSION = "0.1.0"
