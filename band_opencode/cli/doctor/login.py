"""Finds the model and the key that a confined room's OpenCode would use, and tries the key without a paid call."""

import ssl
from urllib.request import getproxies_environment

import httpx

from band_opencode.band.http import choose_proxy
from band_opencode.cli.doctor.findings import Finding, fail, ok
from band_opencode.confine import model
from band_opencode.confine.outside import Outside
from band_opencode.confine.server_files import account_of
from band_opencode.confine.view import Host
from band_opencode.core.model.choices import Choices
from band_opencode.core.model.problems import NoModel
from band_opencode.core.policy import Policy
from band_opencode.opencode.project import Project
from band_opencode.opencode.server import Server
from band_opencode.opencode.serving import Endpoint
from band_opencode.opencode.v1.project import Project1
from band_opencode.opencode.v2.project import Project2, model_name
from band_opencode.settings import Settings

TIMEOUT_S = 10
# Where the address is built into the provider's library.
_ADDRESSES = {"anthropic": "https://api.anthropic.com/v1", "openai": "https://api.openai.com/v1"}


async def examine(
    agent: str, policy: Policy, settings: Settings, shared: Endpoint | None, server: Server, project: Project
) -> Finding:
    check, account = f"{agent} login", account_of(Host.of(settings))
    outside = Outside(account, shared if policy.runtime == "serve" else None, server.api.connections, server.secrets)
    try:
        name = await model.choose(outside, server, project, Choices(policy.model, None, policy.agent), None)
    except NoModel as problem:
        return fail(check, f"A confined room would be told: {problem}")
    provider = name.partition("/")[0]
    package, url, key = await _as_the_sandbox_has_it(project, name)
    key = key or account.logins(server.api.major).get(provider, {}).get("key")
    url = url or (None if account.environment.get(f"{provider.upper()}_BASE_URL") else _ADDRESSES.get(provider))
    status = await list_models(package, url, key) if url and key else None
    if status == httpx.codes.UNAUTHORIZED:
        return fail(check, f"{provider} refuses the key for {name}. Run `opencode auth login` as this account.")
    verdict = "the provider accepts its key" if status == httpx.codes.OK else "only a paid call could try its login"
    return ok(check, f"the sandbox has {name}, and {verdict}")


async def _as_the_sandbox_has_it(project: Project, name: str) -> tuple[str, str | None, str | None]:
    """The model's library, address and key."""
    if isinstance(project, Project2):
        listed = next(each for each in await project.location.get("/model") if model_name(each) == name)
        options = listed.get("settings", {})
        return listed.get("package", ""), options.get("baseURL"), options.get("apiKey")
    assert isinstance(project, Project1)
    provider_id, _, model_id = name.partition("/")
    providers = (await project.instance.get("/config/providers"))["providers"]
    provider = next(each for each in providers if each["id"] == provider_id)
    api, options = provider["models"][model_id]["api"], provider.get("options", {})
    return api["npm"], options.get("baseURL") or api.get("url"), options.get("apiKey") or provider.get("key")


async def list_models(package: str, url: str, key: str) -> int | None:
    """The status of that request, which is free. None if this provider has no such list, or does not answer."""
    if package.endswith("anthropic"):
        headers = {"x-api-key": key, "anthropic-version": "2023-06-01"}
    elif package.endswith(("/openai", "openai-compatible")):
        headers = {"Authorization": f"Bearer {key}"}
    else:
        return None
    try:
        address = httpx.URL(f"{url.rstrip('/')}/models")
        proxy = choose_proxy(address, getproxies_environment())
        tls = ssl.create_default_context()
        async with httpx.AsyncClient(proxy=proxy, verify=tls, trust_env=False, timeout=TIMEOUT_S) as client:
            return (await client.get(address, headers=headers)).status_code
    except (httpx.HTTPError, httpx.InvalidURL, ValueError):
        return None
