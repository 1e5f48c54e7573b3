"""OpenCode coding agents in Band chat rooms."""

__version__ = "0.1.0"

# The OpenCode release that the tests and the demo run against.
OPENCODE_VERSION = "1.19.5"
