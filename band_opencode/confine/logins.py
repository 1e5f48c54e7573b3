"""A confined OpenCode gets copies of the operator's logins, and none that it could renew.

A renewal can spend the old token. The new one would stay in the room, and the operator would be signed out.
"""

import asyncio
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from band_opencode.opencode.account import Account
from band_opencode.opencode.client import NotFound, route
from band_opencode.opencode.protocol import Json
from band_opencode.opencode.v2.api import Api

AUTH_FILE = "auth.json"  # in the room's folder
_NEVER_MS = 2**52


def needs_renewing(provider: str, login: Json) -> bool:
    """What Copilot keeps as its refresh token is the lasting token itself."""
    return login.get("type") == "oauth" and bool(login.get("refresh")) and not provider.startswith("github-copilot")


@contextmanager
def auth_file(account: Account, folder: Path) -> Iterator[None]:
    """OpenCode 1's, for as long as the room's process runs."""
    copies = {provider: _safe_copy(provider, login) for provider, login in account.auth_file().items()}
    folder.mkdir(parents=True, exist_ok=True)
    (path := folder / AUTH_FILE).touch(0o600)
    try:
        path.write_text(json.dumps(copies))
        yield
    finally:
        path.unlink(missing_ok=True)


async def copy_credentials(account: Account, api: Api) -> None:
    """OpenCode 2 keeps them in its database, of which the room has its own. Call this before it loads a project."""
    earlier = await api.get("/credential")
    # If the operator has none yet, the room's came from version 1's file.
    wanted = await asyncio.to_thread(account.credentials) or sorted(earlier, key=lambda each: each["active"])
    for each in earlier:
        with suppress(NotFound):
            await api.send("DELETE", route("credential", each["id"]))
    for each in wanted:
        provider = each["integrationID"]
        copy = {"id": each["id"], "integrationID": provider, "value": _safe_copy(provider, each["value"])}
        await api.post("/credential", copy)


def _safe_copy(provider: str, login: Json) -> Json:
    """It is not left out, because OpenCode would then choose among the other providers."""
    return login | {"refresh": "", "expires": _NEVER_MS} if needs_renewing(provider, login) else login
