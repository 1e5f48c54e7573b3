"""Reading the config again, for a daemon that is running.

systemd's credentials are copies from the service's start, and the service may not read the originals. So `reload`
reads those, and hands them over under their credentials' names.
"""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from band_opencode.core.errors import SetupError
from band_opencode.settings import files
from band_opencode.settings.config import Config, load_config
from band_opencode.settings.load import load_settings
from band_opencode.settings.resolved import Settings

_FOLDER = "CREDENTIALS_DIRECTORY"

Environ = Mapping[str, str]


@dataclass(frozen=True, slots=True)
class ConfigSource:
    """Where a daemon's settings came from."""

    path: Path | None
    agents: tuple[str, ...]  # none means all
    is_a_copy: bool

    @classmethod
    def find(cls, given: Path | None, agents: Sequence[str], environ: Environ) -> "ConfigSource":
        is_a_copy = files.credential(files.CONFIG_CREDENTIAL, environ) is not None
        return cls(files.find_config(given, environ), tuple(agents), is_a_copy)

    def read(self, environ: Environ, credentials: Mapping[str, str] | None) -> Settings:
        if self.path is None:
            raise SetupError("This daemon was started without a config file. Restart it to have it read one.")
        if credentials is None or not self.is_a_copy:
            return load_settings(self.path, agents=self.agents, environ=environ)
        with TemporaryDirectory() as folder:
            for copy in Path(environ[_FOLDER]).iterdir():  # a unit may add one that the config does not name
                shutil.copyfile(copy, Path(folder, copy.name))
            for name, text in credentials.items():
                Path(folder, Path(name).name).write_text(text, encoding="utf-8")
            try:
                return load_settings(self.path, agents=self.agents, environ={**environ, _FOLDER: folder})
            except SetupError as error:  # the folder is gone by the time that anyone reads this
                raise SetupError(str(error).replace(f"{folder}/", "credential ")) from None

    def read_originals(self, environ: Environ) -> dict[str, str]:
        """By their credentials' names."""
        assert self.path
        config = load_config(self.path, without_credentials(environ))
        paths: dict[str, str | Path] = {files.CONFIG_CREDENTIAL: self.path}
        for agent in config.agents:
            if agent in self.agents or not self.agents:
                paths |= secret_files(config, agent)
        if os.access(password_file := config.opencode.password_file or files.password_beside(self.path), os.F_OK):
            paths[files.PASSWORD_CREDENTIAL] = password_file
        return {name: files.read_text(Path(path), f"the file for {name}") for name, path in paths.items()}

    def read_originals_as_the_service(self, environ: Environ) -> dict[str, str] | None:
        """For SIGHUP, which brings no files. A user's service can read them itself; a system's seldom can."""
        try:
            return self.read_originals(environ) if self.is_a_copy and self.path else None
        except SetupError as error:
            raise SetupError(f"{error} If only this service cannot read a file, use `systemctl reload`.") from None

    def missing_at_next_start(self, environ: Environ, credentials: Mapping[str, str] | None) -> Iterator[str]:
        if self.is_a_copy and (new := [name for name in credentials or () if not files.credential(name, environ)]):
            yield (
                f"The service was started without {', '.join(new)}. Unless you have already, run "
                "`band-opencode install` and `systemctl daemon-reload`, or its next start may fail."
            )


def secret_files(config: Config, agent: str) -> dict[str, str]:
    """Those of `credentials_of` for which the config names a file."""
    return {name: path for name, path in credentials_of(config, agent).items() if path}


def credentials_of(config: Config, agent: str) -> dict[str, str | None]:
    """An agent's key file, its forge's token and its webhooks' secrets, by their credentials' names."""
    found = config.agents[agent]
    paths = {files.key_credential(agent): found.table.api_key_file}
    paths |= {files.webhook_credential(agent, name): hook.secret_file for name, hook in found.webhooks.items()}
    paths[files.forge_credential(agent)] = found.forge.token_file if found.forge else None
    return paths


def without_credentials(environ: Environ) -> dict[str, str]:
    return {name: value for name, value in environ.items() if name != _FOLDER}
