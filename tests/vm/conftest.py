import json
import re
import shlex
import tempfile
from pathlib import Path

import pytest
from httpx import URL

from band_opencode.standins.band import BandStandIn
from band_opencode.standins.model import ScriptedModel
from band_opencode.standins.opencode import opencode_environment
from tests.support.forges.github import GitHubSite
from tests.support.world import Chat
from tests.vm import image
from tests.vm.guest import Guest

PATIENCE_S = 600  # on a busy host, OpenCode takes minutes to start in the guest


class Host:
    """The guest with its operator, and outside it Band, the model and a forge, which a power cut leaves standing."""

    def __init__(self, guest, band, model, forge, opencode_config):
        self.guest, self.run, self.band, self.model, self.forge = guest, guest.run, band, model, forge
        self.owner = band.add_user("Olive", "olive")
        self.coder, self.boxed = self._chat("Coder"), self._chat("Boxed")
        self._opencode_config = opencode_config

    def _chat(self, name):
        agent = self.band.add_agent(name, self.owner)
        return Chat(self, self.band.add_room(self.owner, agent, title=name), agent)

    async def until(self, predicate):
        return await self.band.until(predicate, PATIENCE_S)

    def requests(self, row):
        return [request for request in self.model.requests if request.marker and request.marker in row.text]

    async def log_in_to_the_provider(self, account):
        """What `opencode auth login` would leave, which cannot be asked about a scripted provider."""
        config = json.loads(self._opencode_config)
        login = {"scripted": {"type": "api", "key": config["provider"]["scripted"]["options"].pop("apiKey")}}
        for path, content in {
            ".config/opencode/opencode.json": config,
            ".local/share/opencode/auth.json": login,
        }.items():
            write = shlex.quote(f'cd && mkdir -p "$(dirname {path})" && cat > {path}')
            await self.run(f"sudo -H -u {account} sh -c {write}", stdin=json.dumps(content))

    async def log_in_and_start(self, output):
        """Does what `install` has left to the operator, and returns the last command's output."""
        login, *start = re.findall(r"^  (\S.*)", output.partition("Log in, then start it:")[2], re.MULTILINE)
        await self.log_in_to_the_provider(re.fullmatch(r"sudo -H -u (\S+) .* auth login\s*", login)[1])
        for command in start:
            output = await self.run(command.strip())
        return output


@pytest.fixture(scope="session")
async def running_host():
    with tempfile.TemporaryDirectory(prefix="band-opencode-vm-") as name:
        folder = Path(name)
        image.build(folder)
        async with BandStandIn() as band, ScriptedModel() as model, GitHubSite(folder) as forge:
            guest = Guest(folder, [URL(url).port for url in (band.rest_url, model.base_url, forge.url)])
            try:
                await guest.boot()
                config = opencode_environment(folder / "unused", model.base_url)["OPENCODE_CONFIG_CONTENT"]
                yield Host(guest, band, model, forge, config)
            finally:
                await guest.cut_power()


@pytest.fixture
async def host(running_host):
    """pytest shows what is printed here for a step that fails."""
    yield running_host
    for room in running_host.band.rooms.values():
        print(*(f"{row.sender.name} {row.type}: {row.text[:300]}" for row in room.rows[-15:]), sep="\n")
    await running_host.run("sudo journalctl -o cat -n 30 -t band-opencode -t opencode -t systemd", code=None)
