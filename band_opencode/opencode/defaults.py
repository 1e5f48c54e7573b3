"""What OpenCode goes by when nobody names a model."""

import asyncio
import json
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from band_opencode.opencode.project import Project
from band_opencode.opencode.v1.project import Project1
from band_opencode.opencode.v2.project import Project2, model_name

PUBLIC_PROVIDER = "opencode"  # its free models need no login, and may train on what they are sent


@dataclass(frozen=True, slots=True)
class Defaults:
    configured: str | None
    guess: str | None  # if there is nothing else to go by
    public: frozenset[str]


async def read(project: Project) -> Defaults:
    if isinstance(project, Project2):
        return await _of_version_2(project)
    assert isinstance(project, Project1)
    return await _of_version_1(project)


def last_choice(model_json: str, offered: Collection[str]) -> str | None:
    """The operator's, in OpenCode's own interface. Version 1's server goes by it, and version 2's does not."""
    with suppress(ValueError, TypeError, KeyError):
        recent = [f"{entry['providerID']}/{entry['modelID']}" for entry in json.loads(model_json)["recent"]]
        return next((model for model in recent if model in offered), None)
    return None


async def _of_version_1(project: Project1) -> Defaults:
    listed, settings = await asyncio.gather(project.instance.get("/config/providers"), project.instance.get("/config"))
    providers = {provider["id"]: provider["models"] for provider in listed["providers"]}
    first = next((name for name in providers if name in (settings.get("provider") or providers)), None)
    free = (name for name, model in providers.get(PUBLIC_PROVIDER, {}).items() if not model["cost"]["input"])
    return Defaults(
        settings.get("model"),
        first and f"{first}/{listed['default'][first]}",
        frozenset(f"{PUBLIC_PROVIDER}/{name}" for name in free),
    )


async def _of_version_2(project: Project2) -> Defaults:
    """Its default is the configured model only while that is on offer. Otherwise it takes another, in silence."""
    guess = (await project.config(fresh=True)).default_model
    sources, listed = await asyncio.gather(project.location.get("/config"), project.location.get("/model"))
    named = next((model for source in reversed(sources) if (model := source.get("info", {}).get("model"))), None)
    configured = f"{named['providerID']}/{named['model']}" if isinstance(named, dict) else named
    free = (model for model in listed if not any(price["input"] for price in model["cost"]))
    public = frozenset(model_name(model) for model in free if model["providerID"] == PUBLIC_PROVIDER)
    return Defaults(configured and configured.partition("#")[0], guess, public)
