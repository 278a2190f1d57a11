"""How the stored transcript becomes the messages of a request."""
