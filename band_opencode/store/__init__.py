"""One SQLite file for each agent: its rooms, the deliveries that it has seen, and its outbox."""
