"""Web search and fetch, which Anthropic's servers run."""

from core.toolspec import Tool

TOOLS = [
    Tool("web_search", builtin_type="web_search_20260318"),
    Tool("web_fetch", builtin_type="web_fetch_20260318"),
]
