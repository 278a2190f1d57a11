"""The parts of an MCP connection: transports, logins, and the wording of faults."""
