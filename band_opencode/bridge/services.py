"""What an agent lends to each of its rooms."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

from band_opencode.band.rest import BandRest
from band_opencode.bridge.handles import Handles
from band_opencode.bridge.outbox import Finding, Outbox
from band_opencode.bridge.room_history import RoomHistory
from band_opencode.bridge.running_calls import RunningCalls
from band_opencode.core.model.worktrees import Worktree
from band_opencode.core.room import Agent
from band_opencode.forges.repositories import Forge
from band_opencode.opencode.protocol import RuntimeFactory, ToolServer
from band_opencode.ops.metrics import Metrics
from band_opencode.store.journal import Journal
from band_opencode.tasks import Tasks


@dataclass(slots=True)
class Services:
    name: str
    agent: Agent
    rest: BandRest
    room_history: RoomHistory
    handles: Handles
    journal: Journal
    outbox: Outbox
    runtime: RuntimeFactory
    tools: ToolServer
    calls: RunningCalls
    tasks: Tasks
    metrics: Metrics
    worktree_of: Callable[[str, str], Worktree | None]  # another agent's, by its name and the room's id
    who_works_in: Callable[[str, str], str | None]  # the agent that has borrowed a worktree, by its path and room
    on_found: Callable[[str, Finding], None]  # what an answer from Band showed about a room
    on_budget_spent: Callable[[], None]
    forge: Forge | None
    forge_has_posts: asyncio.Event = field(default_factory=asyncio.Event)
    request_finished: asyncio.Event = field(default_factory=asyncio.Event)
