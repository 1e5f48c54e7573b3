"""Holds a policy's models, variant and mode to what OpenCode offers."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from fnmatch import fnmatchcase

from band_opencode.cli.doctor.findings import Finding, fail, ok, warn
from band_opencode.cli.doctor.running import run_in
from band_opencode.core.policy import Policy
from band_opencode.opencode import defaults
from band_opencode.opencode.config import Config, selectable_modes
from band_opencode.opencode.project import Project
from band_opencode.opencode.v1.project import Project1

MAX_CHOICES_SHOWN = 10
_OTHER_PROVIDERS = " For another provider: `opencode auth login`."


def choices(agent: str, policy: Policy, config: Config) -> Iterator[Finding]:
    model = policy.model or config.default_model
    if not config.models:
        yield fail(f"{agent} model", "OpenCode has no provider. Run `opencode auth login` as its user.")
    elif model:
        yield _chosen(f"{agent} model", model, config.models, _OTHER_PROVIDERS)
    else:
        yield ok(f"{agent} model", "OpenCode's choice")
    for fallback in policy.fallback_models if config.models else ():
        yield _chosen(f"{agent} fallback model", fallback, config.models, _OTHER_PROVIDERS)
    if policy.variant and model and model in config.models:
        yield _chosen(f"{agent} variant", policy.variant, config.models[model].variants)
    elif policy.variant and not model:
        yield warn(f"{agent} variant", "A variant belongs to one model. Set provider_id and model_id too.")
    if policy.agent:
        yield _chosen(f"{agent} mode", policy.agent, selectable_modes(config.agents.values()))


async def model_of(policy: Policy, project: Project) -> str | None:
    """The one that a new session of an unconfined room gets. None if it is not on offer, which `choices` reports."""
    config = await project.config()
    name = policy.model or config.catalog(policy.agent, None).auto_model
    if name is None and isinstance(project, Project1):
        state = (await project.instance.get("/path"))["state"]
        recent = await run_in(project.directory, project.run)(["cat", f"{state}/model.json"])
        name = defaults.last_choice(recent.output, config.models) or (await defaults.read(project)).guess
    return name if name in config.models else None


def offers(config: Config, tool: str) -> bool:
    """Whether a session with no rules of its own would be given the tool. The last matching rule wins."""
    for mode in selectable_modes(config.agents.values()).values():
        matching = [rule for rule in mode["permission"] if fnmatchcase(tool, rule["permission"])]
        if not matching or matching[-1]["action"] != "deny":
            return True
    return False


def _chosen(check: str, choice: str, offered: Iterable[str], hint: str = "") -> Finding:
    names = list(offered)
    if choice in names:
        return ok(check, choice)
    nearest = get_close_matches(choice, names, n=MAX_CHOICES_SHOWN, cutoff=0)
    more = ", …" if len(names) > len(nearest) else ""
    fix = f"Choose from: {', '.join(nearest)}{more}." if names else "Leave it unset."
    return fail(check, f"OpenCode does not offer {choice}. {fix}{hint}")
