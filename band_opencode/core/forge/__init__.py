"""What a room does about its work on the forge, from the push to the merge, and about work that comes from there."""
