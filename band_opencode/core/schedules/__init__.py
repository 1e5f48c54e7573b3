"""Schedules: when they fall due, what then happens, and reading one from chat."""
