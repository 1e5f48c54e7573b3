"""One `opencode acp` process for each room's session.

ACP carries the handshake, the choices, the prompt, its cancellation and the session's own permission answers. The rest
goes over the HTTP server inside the same process, through the code that the `serve` runtime uses.
"""
