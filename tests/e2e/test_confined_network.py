"""A confined room's default network, with the real OpenCode. `tests/confine/test_network.py` has the proxy's rules."""

import json
import re
import ssl

import pytest

from band_opencode.confine.server_files import GUARD
from band_opencode.standins.model import Call
from tests.e2e.test_confinement import CONFINED, results, together
from tests.support.site import Site
from tests.support.tls import self_signed


def fetch(url):
    return Call("webfetch", {"url": url, "format": "text"})


async def built_in_tools(world):
    if not world.is_on_version_2:
        return set(await world.api("GET", "/experimental/tool/ids"))  # with those that only some models get
    request = world.model.requests[-1]
    assert "The catalog is complete" in request.system
    in_execute = re.findall(r"^ *- tools\.(?:opencode\.)?([^(]+)\(", request.system, re.MULTILINE)
    return {name for name in (*request.tools, *in_execute) if not name.startswith("band_")}


@pytest.mark.both_versions
async def test_commands_and_web_tools_keep_to_the_list_and_the_guard_knows_every_tool(world, tmp_path):
    chat, context = world.chat, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate := self_signed(tmp_path))
    (tmp_path / "page.txt").write_text("the page")
    async with Site(tmp_path).serving(context) as listed, Site(tmp_path).serving() as other:
        here, there = f"https://localhost:{listed.port}", f"localhost:{other.port}"
        await world.prepare(**CONFINED, network_allow=[f"localhost:{listed.port}"])
        world.daemon.environment |= {"NODE_EXTRA_CA_CERTS": str(certificate), "NO_PROXY": "localhost,127.0.0.1"}
        await world.start_again()
        urls = (f"{here}/go?to=/page.txt", f"http://{there}/", f"{here}/go?to=http://{there}/")
        calls = [f"curl -skL --noproxy '' '{url}'" for url in urls] + [fetch(url) for url in urls]
        if world.is_on_version_2:
            calls += [Call("execute", {"code": f"return (await fetch('{url}')).text()"}) for url in urls]
        seen = await results(chat, together(*calls))

    assert all("the page" in result for result in seen[::3]), seen
    assert all(f"`{there}`" in result for result in seen[1::3] + seen[2::3]), seen
    assert (other.requests, sum(f"`{there}`" in text for text in chat.texts("thought"))) == ([], 1)
    known = {name for names in json.loads((GUARD / "tools.json").read_text()).values() for name in names}
    assert await built_in_tools(world) - known == set(), "See what each can reach, then sort it into tools.json."
