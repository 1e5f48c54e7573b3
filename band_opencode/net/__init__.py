"""Listening on ports, serving and sending HTTP, and reading others' JSON."""
