"""Listening on ports, and serving HTTP in the event loop."""
