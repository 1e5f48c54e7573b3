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
from tests.support.world import Chat
from tests.vm import image
from tests.vm.guest import Guest

PATIENCE_S = 600  # on a busy host, OpenCode takes minutes to start in the guest


class Host:
    """The guest with its operator, and outside it Band and the model, which a power cut leaves standing."""

    def __init__(self, guest, band, model, opencode_config):
        self.guest, self.run, self.band, self.model = guest, guest.run, band, model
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

    async def follow(self, output):
        """Runs the commands that `install` has printed, and returns the last one's output."""
        commands = re.findall(r"^  (\S.*)", output.partition("Start it:")[2], re.MULTILINE)
        for command in commands:
            if login := re.match(r"sudo -H -u (\S+) .* auth login$", command):
                await self.log_in_to_the_provider(login[1])
                assert "scripted" in await self.run(command.replace("auth login", "auth list"))
            else:
                output = await self.run(command)
        assert commands
        return output


@pytest.fixture(scope="session")
async def running_host():
    with tempfile.TemporaryDirectory(prefix="band-opencode-vm-") as name:
        folder = Path(name)
        image.build(folder)
        async with BandStandIn() as band, ScriptedModel() as model:
            guest = Guest(folder, [URL(band.rest_url).port, URL(model.base_url).port])
            try:
                await guest.boot()
                config = opencode_environment(folder / "unused", model.base_url)["OPENCODE_CONFIG_CONTENT"]
                yield Host(guest, band, model, config)
            finally:
                await guest.cut_power()


@pytest.fixture
async def host(running_host):
    """pytest shows what is printed here for a step that fails."""
    yield running_host
    for room in running_host.band.rooms.values():
        print(*(f"{row.sender.name} {row.type}: {row.text[:300]}" for row in room.rows[-15:]), sep="\n")
    await running_host.run("sudo journalctl -o cat -n 30 -t band-opencode -t opencode -t systemd", code=None)
