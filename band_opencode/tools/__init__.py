"""The tools that agents get, and the MCP endpoint that serves them."""
