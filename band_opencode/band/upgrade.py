"""Opens a WebSocket to Band, or says why it could not."""

import re

import httpx
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus, WebSocketException

from band_opencode.band.errors import Unavailable, error_from
from band_opencode.band.http import KEY_HEADER, USER_AGENT, Session
from band_opencode.net.json_text import parse_json

CONNECT_TIMEOUT_S = 10.0
CLOSE_TIMEOUT_S = 0.5
MAX_FRAME_BYTES = 8 * 1024 * 1024  # the longest message, with every character escaped


class _ConnectWithoutRedirects(connect):
    def process_redirect(self, exc: Exception) -> Exception:
        """The key would travel along."""
        return exc


async def open_websocket(session: Session, url: str, api_key: str) -> ClientConnection:
    """Raises only `BandError`."""
    try:
        return await _ConnectWithoutRedirects(
            url,
            additional_headers={KEY_HEADER: api_key},
            user_agent_header=USER_AGENT,
            proxy=_with_password(session.proxy_for(httpx.URL(url))),
            ssl=session.tls_for(url),
            compression=None,
            ping_interval=None,  # Phoenix has heartbeats of its own
            open_timeout=CONNECT_TIMEOUT_S,
            close_timeout=CLOSE_TIMEOUT_S,
            max_size=MAX_FRAME_BYTES,
        )
    except InvalidStatus as refusal:
        response = refusal.response
        headers = {name.title(): value for name, value in response.headers.raw_items()}
        raise error_from(response.status_code, headers, parse_json(bytes(response.body)), api_key) from None
    # The library's own messages can hold a URL, so only the kind of error is passed on.
    except (WebSocketException, OSError, httpx.InvalidURL, UnicodeError, ImportError) as error:
        raise Unavailable(f"Band cannot be reached ({type(error).__name__})", maybe_done=False) from None


def _with_password(proxy: str | None) -> str | None:
    """The library refuses a proxy's login that is only a token."""
    return proxy and re.sub(r"^(\w+://[^:@/]+)@", r"\1:@", proxy)
