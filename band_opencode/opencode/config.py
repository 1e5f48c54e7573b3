"""What OpenCode's config comes to in one directory."""

from collections.abc import Iterable
from dataclasses import dataclass

from band_opencode.core.model.choices import Catalog, Model
from band_opencode.opencode.permissions import Rule
from band_opencode.opencode.protocol import Json


@dataclass(frozen=True, slots=True)
class Config:
    models: dict[str, Model]
    agents: dict[str, Json]  # each has a `name`, `mode` and `permission`, and may have `hidden` and `model`
    default_model: str | None
    default_mode: str

    @property
    def denies(self) -> set[tuple[str, str]]:
        rules = (rule for agent in self.agents.values() for rule in agent["permission"])
        return {(rule["permission"], rule["pattern"]) for rule in rules if rule["action"] == "deny"}

    def rules(self, agent: str | None) -> list[Rule]:
        return list(self.agents[agent or self.default_mode]["permission"])

    def catalog(self, mode: str | None, session: Json | None) -> Catalog:
        """Left to itself, OpenCode takes the agent's model, else the session's last, else the configured one."""
        of_agent = self.agents.get(mode or self.default_mode, {}).get("model")
        of_session = session and session.get("model")
        auto_model = self.default_model
        if of_agent:
            auto_model = f"{of_agent['providerID']}/{of_agent['modelID']}"
        elif of_session:
            auto_model = f"{of_session['providerID']}/{of_session['id']}"
        return Catalog(self.models, tuple(selectable_modes(self.agents.values())), auto_model, self.default_model)


def selectable_modes(agents: Iterable[Json]) -> dict[str, Json]:
    """Those of OpenCode's agents that a person can choose, by name."""
    return {agent["name"]: agent for agent in agents if agent["mode"] != "subagent" and not agent.get("hidden")}
