"""What a room is sent: posts, narration, and text that fits a chat."""
