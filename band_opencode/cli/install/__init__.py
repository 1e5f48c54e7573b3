"""`install`: systemd units with this installation's real paths."""

import os
import secrets
import site
from argparse import Namespace
from pathlib import Path

from band_opencode.cli.install import accounts, host, notes, units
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
    folder = files.user_config_folder(os.environ) / "systemd/user" if args.user else SYSTEM_UNITS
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
    commands = _commands(config, layout, is_update=(folder / units.BRIDGE).exists())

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
    print("\nThen start it:\n" if args.dry_run else "\nStart it:\n")
    print("\n".join(f"  {command}" for command in commands))
    print(f"\n{notes.process_for_each_agent(config)}")
    return 0


def _with_sudo(layout: Layout, args: Namespace) -> str:
    program = ["--opencode", str(layout.opencode)] if layout.opencode else []
    return with_sudo(["install", *program, "--opencode-user", args.opencode_user], layout.config)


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


def _commands(config: Config, layout: Layout, is_update: bool) -> list[str]:
    systemctl = "systemctl --user" if layout.for_user else "sudo systemctl"
    services = f"{'opencode-serve ' if layout.server else ''}band-opencode"
    start = [f"{systemctl} daemon-reload"]
    if is_update:  # a service that is running keeps its old unit until it is restarted
        start.append(f"{systemctl} try-restart {services} 'band-opencode@*'")
    start.append(f"{systemctl} enable --now {services}")
    if layout.for_user:
        # Without polkit, only root may let a user's services outlast their login.
        return [*start, 'loginctl enable-linger || sudo loginctl enable-linger "$USER"']
    return [*accounts.commands(config, layout), *start, with_sudo(["doctor", "--service"], layout.config)]
