"""`install`: systemd units with this installation's real paths."""

import os
import secrets
import shlex
import site
from argparse import Namespace
from pathlib import Path

from band_opencode.cli.install import accounts, host, notes, steps, units
from band_opencode.cli.install.units import Layout
from band_opencode.cli.sudo import with_sudo
from band_opencode.core.errors import SetupError
from band_opencode.opencode.process.plugin import PLUGIN_FILE
from band_opencode.settings import files
from band_opencode.settings.config import Config

SYSTEM_UNITS = Path("/etc/systemd/system")


def run(args: Namespace) -> int:
    if not args.user and Path(__file__).is_relative_to(site.getusersitepackages()):
        raise SetupError("A system service cannot use a `pip install --user`. Use pipx or a venv, or pass --user.")
    config = host.service_config(args)
    layout = host.find_layout(config, args)
    folder = _unit_folder(args.user)
    texts = {folder / name: text for name, text in units.render(layout).items()}
    for path in texts:
        if os.path.lexists(path) and not _is_ours(path):
            raise SetupError(f"{path} was not written by this command, and is left as it is. Move it away first.")
    if (layout.server or layout.has_confined) and not args.user and not units.OPENCODE_CONFIG.exists():
        texts[units.OPENCODE_CONFIG] = units.template("opencode.json")
    if layout.server:
        texts[units.plugin_copy(layout)] = PLUGIN_FILE.read_text(encoding="utf-8")
    obsolete = [path for path in folder.glob("band-opencode*.d/*.conf") if path not in texts and _is_ours(path)]
    password_file = layout.password_file if layout.password_file and not layout.password_file.exists() else None
    to_start = _steps(config, layout, is_update=(folder / units.BRIDGE).exists())

    if args.dry_run:
        _preview(texts, obsolete, password_file)
    else:
        try:
            _write(texts, obsolete)
            if password_file:
                _generate_password(password_file, layout.config)
        except OSError as error:
            fix = "Check the folder." if args.user or os.geteuid() == 0 else f"Run: {_with_sudo(layout, args)}"
            raise SetupError(f"Cannot write {error.filename}: {error.strerror}. {fix}") from None
    for note in notes.notes(config, layout):
        print(f"\nNote: {note}")
    if not layout.server and _is_ours(folder / units.SERVER):
        disable = f"{'systemctl --user' if args.user else 'sudo systemctl'} disable --now opencode-serve"
        print(f"\nNote: No agent uses {folder / units.SERVER} any more. Run `{disable}`, then delete it.")
    print(f"\n{notes.process_for_each_agent(config)}")
    if args.dry_run:
        steps.show("Then start it:", to_start.in_order)
    else:
        steps.offer(to_start, is_agreed=args.yes)
    return 0


def _with_sudo(layout: Layout, args: Namespace) -> str:
    program = ["--opencode", str(layout.opencode)] if layout.opencode else []
    consent = ["--yes"] if args.yes else []
    return with_sudo(["install", *program, "--opencode-user", args.opencode_user, *consent], layout.config)


def _is_ours(path: Path) -> bool:
    return path.is_file() and os.access(path, os.R_OK) and path.read_bytes().startswith(units.HEADER.encode())


def _preview(texts: dict[Path, str], obsolete: list[Path], password_file: Path | None) -> None:
    for path, text in texts.items():
        print(f"Would copy {PLUGIN_FILE} to {path}" if path.suffix == ".js" else f"==> {path} <==\n{text}")
    for path in obsolete:
        print(f"Would remove {path}")
    if password_file:
        print(f"Would generate {password_file}")
    print("Nothing was written.")


def _write(texts: dict[Path, str], obsolete: list[Path]) -> None:
    for path, text in texts.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        path.chmod(0o644)
        if path.suffix == ".js":
            path.parent.chmod(0o755)  # the plugin's own folder
        print(f"Wrote {path}")
    for path in obsolete:
        path.unlink()
        print(f"Removed {path}")


def _generate_password(path: Path, config: Path) -> None:
    files.create_private(path, secrets.token_urlsafe(32) + "\n")
    if os.geteuid() == 0:  # under sudo, the config's owner still needs it for `doctor`
        os.chown(path, config.stat().st_uid, config.stat().st_gid)
    print(f"Generated {path}")


def _steps(config: Config, layout: Layout, is_update: bool) -> steps.Steps:
    systemctl = "systemctl --user" if layout.for_user else "sudo systemctl"
    server = ["opencode-serve"] if layout.server else []
    per_agent = host.units_of_single_agents(config, _unit_folder(layout.for_user))
    # The unit for every agent would fight over their state with those that the operator has chosen instead.
    enable = shlex.join([*server, *(per_agent or ["band-opencode"])])
    start = [f"{systemctl} enable --now {enable}"]
    if is_update:  # a service that is running keeps its old unit until it is restarted
        start.insert(0, f"{systemctl} try-restart {shlex.join([*server, 'band-opencode', 'band-opencode@*'])}")
    load = f"{systemctl} daemon-reload"
    if layout.for_user:
        # Without polkit, only root may let a user's services outlast their login.
        linger = 'loginctl enable-linger || sudo loginctl enable-linger "$USER"'
        return steps.Steps(prepare=[load], log_in=[], start=[*start, linger])
    return steps.Steps(
        prepare=[*accounts.commands(config, layout), load],
        log_in=list(accounts.logins(config, layout)),
        start=[*start, with_sudo(["doctor", "--service"], layout.config)],
    )


def _unit_folder(for_user: bool) -> Path:
    return files.user_config_folder(os.environ) / "systemd/user" if for_user else SYSTEM_UNITS
