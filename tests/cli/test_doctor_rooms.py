"""What doctor makes of the rooms that a config names, against the Band stand-in."""

import pytest

from band_opencode.cli.doctor.rooms import Rooms
from band_opencode.settings import load_settings

SOUND = 'approval_mode = "auto_accept"\nisolation = "worktree"\ncheck_command = "make"\n'
FORGE = 'forge = { token_file = "secret", label = "agent", room = "Nightly" }'


def schedule(room="Nightly", ship="true"):
    return f'schedules.night = {{ room = "{room}", prompt = "Tidy.", cron = "0 3 * * *", ship = {ship} }}\n'


def webhook(room="Nightly"):
    return f'webhooks.ci = {{ room = "{room}", prompt = "Look.", secret_file = "secret", branch_from = "branch" }}\n'


@pytest.fixture
def nightly(band, coder):
    band.add_room(coder, band.add_agent("Other", coder.owner), title="Robots")
    for _ in range(2):
        band.add_room(coder.owner, coder, title="Twin")
    return band.add_room(coder.owner, coder, title="Nightly")


@pytest.fixture
def examine(band, coder, nightly, tmp_path):
    async def examine(keys):
        (tmp_path / "secret").write_text("a-secret-that-is-long-enough")
        (config := tmp_path / "config.toml").write_text(
            f'[band]\nrest_url = "{band.rest_url}"\n[agents.a]\napi_key = "{coder.api_key}"\ndirectory = "."\n{keys}'
        )
        settings = load_settings(config, environ={"HOME": str(tmp_path)})
        rooms = Rooms(settings, agent := settings.agents["a"])
        findings = [f"{each.status} {each.check}: {each.detail}" async for each in rooms.examine()]
        examine.shipping = [rooms.ships_from(policy) for policy in agent.policies]
        return [finding for finding in findings if not finding.startswith("ok")]

    return examine


@pytest.mark.parametrize(
    ("keys", "start", "words"),
    [
        (SOUND + schedule("Nigthly"), "fail a schedule night", "Did you mean 'Nightly'?"),
        (SOUND + webhook("twin"), "fail a webhook ci", "Use one of their ids"),
        (SOUND + FORGE.replace("Nightly", "Robots"), "fail a forge label", "Add a person."),
        ("rooms.Nightly.narration = 'quiet'", "fail a rooms.nightly", "A title does not count"),
        ("approval_mode = 'auto_accept'\n" + schedule(), "fail a schedule night", 'isolation = "worktree"'),
        ("approval_mode = 'auto_accept'\n" + webhook(), "fail a webhook ci", 'isolation = "worktree"'),
        ("approval_mode = 'auto_accept'\n" + FORGE, "fail a forge label", 'isolation = "worktree"'),
        (SOUND.replace("check_", "ship_") + schedule(), "warn a schedule night", "Set check_command."),
        (schedule(ship="false"), "warn a schedule night", "auto_accept"),
    ],
)
async def test_each_mistake_is_one_finding(examine, keys, start, words):
    [finding] = await examine(keys)
    assert finding.startswith(start) and words in finding


async def test_a_job_is_held_to_the_keys_of_its_own_room(examine, nightly):
    assert await examine(f"{schedule(' NIGHTLY')}{webhook(nightly.id)}[agents.a.rooms.{nightly.id}]\n{SOUND}") == []
    assert examine.shipping == [False, True]
