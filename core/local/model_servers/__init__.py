"""Tools that ask the user's own model servers."""

from core.local.model_servers.embeddings import text_embeddings
from core.local.model_servers.vision import vision_query
from core.toolspec import Tool

TOOLS: list[Tool] = [text_embeddings, vision_query]

__all__ = ["TOOLS", "text_embeddings", "vision_query"]
