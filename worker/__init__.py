"""The companion worker: the agent loop and the local tools behind one MCP tool."""
