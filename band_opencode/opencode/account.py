"""What our own account keeps for OpenCode: above all, its logins to the providers. It all blocks."""

import json
import re
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from band_opencode.core.model.problems import Problem
from band_opencode.opencode.protocol import Json

AUTH_CONTENT = "OPENCODE_AUTH_CONTENT"  # in place of auth.json
# Those of the clouds, whose libraries OpenCode uses.
IN_HOME = (".aws", ".config/gcloud/application_default_credentials.json")
NAMED_BY = (
    "AWS_CONFIG_FILE",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AZURE_CLIENT_CERTIFICATE_PATH",
    "AZURE_FEDERATED_TOKEN_FILE",
    "GOOGLE_APPLICATION_CREDENTIALS",
)

_ACTIVE_LAST = "SELECT id, integration_id, value FROM credential ORDER BY active, time_created"
_SECRET_SETTING = re.compile(
    r'(?:secret_access_key|_token|_secret|private_key)"?\s*[=:]\s*(?:"([^"]+)"|(\S+))', re.IGNORECASE
)


@dataclass(frozen=True, slots=True)
class Account:
    environment: Mapping[str, str]
    home: Path

    def folder(self, variable: str, default: str) -> Path:
        """One of OpenCode's."""
        return Path(self.environment.get(variable) or self.home / default) / "opencode"

    def auth_file(self) -> dict[str, Json]:
        """OpenCode 1's logins, by provider. Like OpenCode, this takes a broken file for an empty one."""
        with suppress(OSError, ValueError, AttributeError):
            text = self.environment.get(AUTH_CONTENT) or (self._data / "auth.json").read_text()
            return {name: login for name, login in json.loads(text).items() if isinstance(login, dict)}
        return {}

    def credentials(self) -> list[Json]:
        """OpenCode 2's, as its API takes them. Of a provider's several, the one in use is last."""
        rows = self.rows("credential", _ACTIVE_LAST)
        return [{"id": id, "integrationID": name, "value": json.loads(value)} for id, name, value in rows if name]

    def logins(self, major: int) -> dict[str, Json]:
        """By provider. Until it has any, OpenCode 2 takes version 1's."""
        credentials = self.credentials() if major > 1 else []
        return {each["integrationID"]: each["value"] for each in credentials} or self.auth_file()

    def cloud_files(self) -> list[Path]:
        named = (Path(file).absolute() for name in NAMED_BY if (file := self.environment.get(name)))
        return [*(self.home / name for name in IN_HOME), *named]

    def secrets(self) -> Iterator[str]:
        logins = list(self.auth_file().values())
        with suppress(Problem):  # a room that needs them says so
            logins += [each["value"] for each in self.credentials()]
        yield from (str(login.get(field, "")) for login in logins for field in ("key", "token", "access", "refresh"))
        for path in (*self.cloud_files(), self.home / ".aws/credentials", self.home / ".aws/config"):
            with suppress(OSError, ValueError):
                text = path.read_text().strip()
                yield from (quoted or bare for quoted, bare in _SECRET_SETTING.findall(text))
                if len(text.split()) == 1 and not text.startswith("["):  # a token alone in its file
                    yield text

    def rows(self, table: str, query: str, *values: str) -> list[Any]:
        """From OpenCode's database. There are none if it lacks that table."""
        database = (self._data / self.environment.get("OPENCODE_DB", "opencode.db")).absolute()
        if not database.is_file():
            return []
        try:
            with closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True)) as db:
                has_it = db.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (table,)).fetchone()
                return db.execute(query, values).fetchall() if has_it else []
        except sqlite3.Error as error:
            raise Problem(f"I could not read OpenCode's database for this room's sandbox: {error}.") from error

    @property
    def _data(self) -> Path:
        return self.folder("XDG_DATA_HOME", ".local/share")
