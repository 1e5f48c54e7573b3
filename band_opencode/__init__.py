"""OpenCode coding agents in Band chat rooms."""

__version__ = "0.1.0"

# The OpenCode releases that the tests run against. The demo uses the first.
OPENCODE_VERSION = "1.19.5"
OPENCODE_2_VERSION = "2.2.5"
