"""OpenCode's permission requests and questions, and who answers them."""
