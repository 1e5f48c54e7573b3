"""Turns webhooks into requests. Here a delivery is what a webhook sends, and not the shipping of a turn's work."""
