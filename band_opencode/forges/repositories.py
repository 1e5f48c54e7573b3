"""Finds a repository on an agent's forge from a git remote."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from hashlib import sha256
from urllib.parse import unquote, urlsplit

import httpx

from band_opencode.core.model.forge import PUBLIC_FORGES, ForgeKind
from band_opencode.core.model.problems import Problem
from band_opencode.core.output.text import code
from band_opencode.forges import gitea, github, gitlab
from band_opencode.forges.api import Api
from band_opencode.forges.protocol import Repository
from band_opencode.settings.resolved import ForgeSettings
from band_opencode.settings.tables import ForgeTable

KINDS: dict[ForgeKind, tuple[Callable[[str], str], Callable[[Api, str], Repository]]] = {
    "gitea": (gitea.api_url, gitea.Gitea),
    "github": (github.api_url, github.GitHub),
    "gitlab": (gitlab.api_url, gitlab.GitLab),
}
_RIGHTS: dict[ForgeKind, str] = {
    "gitea": "the scopes `read:user`, `write:repository` and `write:issue`",
    "github": "the classic scope `repo`",
    "gitlab": "the scope `api`",
}
_SCP_STYLE = re.compile(r"(?:[^@/]+@)?([^:/]+):(?!//)(.+)")  # git@host:owner/name.git
_SSH_HOSTS = {"ssh.github.com": "github.com", "altssh.gitlab.com": "gitlab.com"}


@dataclass(frozen=True, slots=True)
class Location:
    kind: ForgeKind
    url: str
    name: str  # such as owner/name


def locate(remote: str, table: ForgeTable) -> Location:
    """Raises `Problem` if the remote and the table do not say enough."""
    scp_style = _SCP_STYLE.fullmatch(remote)
    try:
        address = urlsplit(f"ssh://{scp_style[1]}/{scp_style[2]}" if scp_style else remote)
    except ValueError:
        raise Problem(f"The remote {code(remote)} is no address.") from None
    if address.scheme in ("http", "https"):
        sub_path = address.path.rstrip("/").rsplit("/", 2)[0] if table.kind == "gitea" else ""
        found = f"{address.scheme}://{address.netloc.lower()}{sub_path}"
    else:
        found = f"https://{_SSH_HOSTS.get(address.hostname, address.hostname)}" if address.hostname else ""
    url = table.url or found
    kind = table.kind or PUBLIC_FORGES.get(url)
    if not (url and kind):
        raise Problem(
            f"I cannot tell the forge from the remote {code(remote)}. The operator should set `kind` and `url`."
        )
    if found in PUBLIC_FORGES and url in PUBLIC_FORGES and found != url:
        raise Problem(f"The remote {code(remote)} is not on the agent's forge, {url}.")
    path = unquote(address.path).removeprefix(f"{urlsplit(url).path}/").strip("/").removesuffix(".git")
    parts = path.split("/") if kind == "gitlab" and address.hostname else path.split("/")[-2:]  # GitLab has subgroups
    if len(parts) < 2 or not all(re.fullmatch(r"(?!\.+$)[\w.-]+", part) for part in parts):
        raise Problem(f"The remote {code(remote)} does not end in a repository's name, such as `owner/name`.")
    return Location(kind, url, "/".join(parts))


class Forge:
    """One agent's forge. Its repositories share a token, and so a rate limit."""

    def __init__(
        self,
        settings: ForgeSettings,
        open_client: Callable[[str], httpx.AsyncClient],
        first_url: Callable[[str, str], str],
    ) -> None:
        """`first_url` takes a key and a URL, and gives the first URL that it ever had for that key."""
        self.table = settings.table
        self._token = settings.token.get_secret_value()
        self._open_client = open_client
        self._first_url = first_url
        self._apis: dict[str, Api] = {}

    def repository(self, remote: str) -> Repository:
        location = locate(remote, self.table)
        api_url, repository_class = KINDS[location.kind]
        if location.url not in self._apis:
            if not self.table.url:
                self._require_the_first_url(location.url)
            url = api_url(location.url)
            self._apis[location.url] = Api(self._open_client(url), url, self._token, _RIGHTS[location.kind])
        return repository_class(self._apis[location.url], location.name)

    def _require_the_first_url(self, url: str) -> None:
        """A model that is not confined can change the remote, and must not draw the token to a host of its choice."""
        first = self._first_url(f"forge_url {sha256(self._token.encode()).hexdigest()[:16]}", url)
        if first != url:
            raise Problem(
                f"The remote is on {url}, and my token is for {first}. If that is right, the operator should set `url`."
            )

    async def aclose(self) -> None:
        for api in self._apis.values():
            await api.aclose()
