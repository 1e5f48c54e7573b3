"""Runs the rules: feeds each room its events, commits what it decides, and carries out its effects."""
