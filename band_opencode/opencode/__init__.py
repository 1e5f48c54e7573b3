"""OpenCode, whichever way it is run. `protocol` says what the bridge needs, and `runtime` provides it."""
