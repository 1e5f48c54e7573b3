"""The manual says that OpenCode, too, trusts the certificates in `SSL_CERT_FILE`."""

import asyncio
import contextlib
import ssl

import httpx
import pytest

from band_opencode.standins.model import ScriptedModel
from band_opencode.standins.opencode import OpenCodeServer
from tests.support.tls import pipe, self_signed


@pytest.mark.opencode
async def test_opencode_reaches_a_provider_whose_certificate_is_in_the_named_file(tmp_path):
    async def relay(reader, writer):
        from_model, to_model = await asyncio.open_connection("127.0.0.1", httpx.URL(model.base_url).port)
        await asyncio.gather(pipe(reader, to_model), pipe(from_model, writer))

    certificate, tls = self_signed(tmp_path), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate)
    with contextlib.closing(await asyncio.start_server(relay, "127.0.0.1", 0, ssl=tls)) as provider:
        server = OpenCodeServer(tmp_path / "home", f"https://localhost:{provider.sockets[0].getsockname()[1]}/v1")
        server.environment["SSL_CERT_FILE"] = str(certificate)
        client = httpx.AsyncClient(base_url=server.url, auth=("opencode", server.password), timeout=60, trust_env=False)
        async with ScriptedModel() as model, server, client:
            session = (await client.post("/session", json={"title": "TLS"})).json()
            prompt = {"parts": [{"type": "text", "text": "Hello."}]}
            answer = (await client.post(f"/session/{session['id']}/message", json=prompt)).json()
    assert [part["text"] for part in answer["parts"] if part["type"] == "text"] == ["ok"], answer["info"].get("error")
