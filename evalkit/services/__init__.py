"""The operations behind `Workspace`, which the CLI, the MCP server and the feature packages share."""
