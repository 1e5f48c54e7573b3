"""The values that the rules work with: people, requests, choices, usage, and what OpenCode reports."""
