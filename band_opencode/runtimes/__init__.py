"""The ways of running OpenCode. `protocol` says what the bridge needs from each."""
