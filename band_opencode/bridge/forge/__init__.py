"""Keeps an agent's rooms in step with its forge."""
