"""The rules of a room, with no I/O and no clock. `rules.handle` is the way in."""
