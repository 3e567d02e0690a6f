"""The entry point for agents: workspace operations as MCP tools. Only `server` needs the `mcp` extra."""
