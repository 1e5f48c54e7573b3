"""The rules of a room, with no I/O and no clock. `room.Room.handle` is the way in."""
