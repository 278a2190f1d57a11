"""The terminal front end: slash commands, rendering and headless output."""
