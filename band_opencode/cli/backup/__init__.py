"""`backup` is in `saving`, and `restore` in `restoring`."""
