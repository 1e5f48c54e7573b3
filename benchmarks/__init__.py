"""Measurements of the real daemon and the real OpenCode. They are not part of the package."""
