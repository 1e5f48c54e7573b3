"""Holds a policy's model, variant and mode to what OpenCode offers."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from fnmatch import fnmatchcase

from band_opencode.cli.doctor.findings import Finding, fail, ok, warn
from band_opencode.core.policy import Policy
from band_opencode.opencode.config import Config, selectable_modes

MAX_CHOICES_SHOWN = 10


def choices(agent: str, policy: Policy, config: Config) -> Iterator[Finding]:
    model = policy.model or config.default_model
    if not config.models:
        yield fail(f"{agent} model", "OpenCode has no provider. Run `opencode auth login` as its user.")
    elif model:
        yield _chosen(f"{agent} model", model, config.models, " For another provider: `opencode auth login`.")
    else:
        yield ok(f"{agent} model", "OpenCode's choice")
    if policy.variant and model and model in config.models:
        yield _chosen(f"{agent} variant", policy.variant, config.models[model].variants)
    elif policy.variant and not model:
        yield warn(f"{agent} variant", "A variant belongs to one model. Set provider_id and model_id too.")
    if policy.agent:
        yield _chosen(f"{agent} mode", policy.agent, selectable_modes(config.agents.values()))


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
    fix = f"Choose from: {', '.join(nearest)}{', …' * (len(names) > len(nearest))}." if names else "Leave it unset."
    return fail(check, f"OpenCode does not offer {choice}. {fix}{hint}")
