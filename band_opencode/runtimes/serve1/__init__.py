"""Rooms as sessions on an `opencode serve`, over its HTTP API."""
