"""What runs in the background: supervised tasks, the retry policy, and HTTP servers in the event loop."""
