"""Ways for work to reach a room from outside Band: the control socket and webhooks."""
