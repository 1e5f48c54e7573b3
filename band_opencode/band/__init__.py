"""Band's REST API and socket, as an agent uses them."""
