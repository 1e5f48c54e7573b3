"""A request's way through a room: intake, the queue, its turn and its outcome."""
