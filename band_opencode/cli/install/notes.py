"""What an operator has to know before starting the units."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import band_opencode
from band_opencode import OPENCODE_VERSION
from band_opencode.cli.install import accounts, host, units
from band_opencode.cli.install.units import Layout
from band_opencode.settings import files
from band_opencode.settings.config import Config
from band_opencode.settings.document import find_state_dir


def notes(config: Config, layout: Layout) -> Iterator[str]:
    if unseen := _shell_variables():
        yield (
            f"The service will not see these variables of your shell: {', '.join(unseen)}. "
            f"Put their settings in {layout.config}, or add them with `systemctl edit`."
        )
    if layout.has_confined and not shutil.which("bwrap", path=layout.path):
        yield "Confined rooms run nothing without bubblewrap. Install it: `sudo apt install bubblewrap`."
    if layout.for_user:
        if not all(policy.is_confined for policy in host.policies(config)):
            yield "OpenCode runs as you. Without `confine = true`, the model's shell can read your files and Band keys."
    else:
        yield from _access(config, layout)
        yield from _out_of_reach(layout)
        yield from _state(config, layout)


def process_for_each_agent(config: Config) -> str:
    advice = "For a process for each agent, enable band-opencode@NAME in place of band-opencode."
    if config.health.listen:
        advice += (
            f" Only one can listen on {config.health.listen}, so give each its own BAND_OPENCODE_HEALTH_LISTEN"
            " with `systemctl edit band-opencode@NAME`."
        )
    return advice


def _shell_variables() -> list[str]:
    """OpenCode's own count too, since they can hold its permissions."""
    names = {name for name, value in os.environ.items() if name.startswith(("BAND_", "OPENCODE_")) and value.strip()}
    return sorted(names - {"BAND_OPENCODE_CONFIG"})


def _access(config: Config, layout: Layout) -> Iterator[str]:
    user = layout.opencode_user
    directories = {
        name: accounts.directories(policies) for name, policies in accounts.policies_by_account(config, layout).items()
    }
    for name, folders in directories.items():
        yield f"OpenCode runs as {name} in {', '.join(map(str, folders))}."
        for folder in folders:
            if not os.access(folder, os.F_OK):
                yield f"{folder} does not exist. Create it, then run `install` again."
            elif not accounts.can_be_shared(folder, layout):
                yield f"{folder} holds a home folder or a key, so no command below opens it to {name}."
    if len(directories) > 1 and (in_both := set.intersection(*map(set, directories.values()))):
        yield (
            f"Confined and unconfined rooms share {', '.join(map(str, sorted(in_both)))}. An unconfined room can leave "
            "a git hook there that the bridge later runs, and so get at the Band keys. Give each kind its own clone."
        )
    if directories and not shutil.which("setfacl"):
        yield "The commands below need setfacl. Install it: `sudo apt install acl`."
    if layout.has_acp:
        yield f"With acp the bridge runs as {user} too, so the model's shell can read the Band keys."
    elif (account := host.account(user)) and account.pw_uid == layout.config.stat().st_uid:
        yield f"{user} owns {layout.config}, so the model's shell can read it. Give the file to root."


def _out_of_reach(layout: Layout) -> Iterator[str]:
    user = layout.opencode_user
    if layout.opencode and (layout.server or layout.has_acp) and (closed := _closed_folder(user, layout.opencode)):
        yield (
            f"OpenCode will not start: it is inside {closed}, which {user} cannot enter. "
            f"Install it for all users (`sudo npm install -g opencode-ai@{OPENCODE_VERSION}`), "
            "then run `install` again."
        )
    folder = units.plugin_copy(layout).parents[1]
    if layout.server and folder.exists() and (closed := _closed_folder(user, units.plugin_copy(layout).parent)):
        yield f"OpenCode will not find its config and plugin: {user} cannot enter {closed}. Run `chmod o+x` on it."
    if layout.has_acp and (closed := _closed_folder(user, Path(layout.bridge[0]), Path(band_opencode.__file__))):
        yield (
            f"The bridge will not start: it is inside {closed}, which {user} cannot enter. "
            "Install it in a venv under /opt, made with the system's Python, then run `install` from there."
        )


def _closed_folder(user: str, *paths: Path) -> Path | None:
    return next(iter(accounts.closed_folders(user, *paths)), None)


def _state(config: Config, layout: Layout) -> Iterator[str]:
    operator = host.account(os.environ.get("SUDO_USER", ""))
    home = Path(operator.pw_dir) if operator else files.home(os.environ)
    state_dir = find_state_dir(layout.config, {**os.environ, "HOME": str(home)})
    if state_dir == layout.state_dir:
        return
    if os.access(state_dir, os.R_OK) and any(state_dir.glob("*.sqlite3")):
        yield (
            f"The service has its own state and conversations. To keep those in {state_dir}, stop `run`, use "
            "`band-opencode backup FILE`, and `restore` that with sudo before the first start. See docs/state.md."
        )
    elif config.state_dir:
        yield f"The service keeps its state in {layout.state_dir}, not in {state_dir}."
