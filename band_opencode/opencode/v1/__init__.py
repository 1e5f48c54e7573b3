"""OpenCode 1's HTTP API, which both `opencode serve` and `opencode acp` offer."""
