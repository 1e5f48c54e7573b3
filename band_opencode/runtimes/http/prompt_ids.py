"""Ids for the prompts that we send."""

import secrets
import time


def new_id() -> str:
    """An id in OpenCode's own form, which sorts by time. Some releases mishandle one that sorts out of place."""
    return f"msg_{int(time.time() * 1000) * 4096 % 2**48:012x}{secrets.token_hex(7)}"
