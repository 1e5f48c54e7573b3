"""Seeing the daemon from outside: logs, status, systemd, health and metrics."""
