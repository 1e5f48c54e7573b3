"""Rooms as sessions on an `opencode serve` of version 2, over its HTTP API."""
