"""What talking to an OpenCode server takes, whichever version it is."""
