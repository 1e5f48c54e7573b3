"""What the agent remembers across rooms."""

from typing import Annotated, Literal, get_args

from pydantic import Field
from typing_extensions import TypedDict

from band_opencode.tools.caller import ToolError
from band_opencode.tools.tool import Call, Group, PageSize, Text, given

group = Group()

System = Literal["sensory", "working", "long_term"]
SensoryType = Literal["iconic", "echoic", "haptic"]
Type = Literal[SensoryType, "episodic", "semantic", "procedural"]
Segment = Literal["user", "agent", "tool", "guideline"]
Scope = Literal["agent", "subject", "organization"]


class Labels(TypedDict, total=False):
    tags: list[str]
    references: list[str]


@group.tool()
async def band_list_memories(
    call: Call,
    content_query: str | None = None,
    subject_id: str | None = None,
    scope: Literal[Scope, "all"] | None = None,
    system: System | None = None,
    type: Type | None = None,
    segment: Segment | None = None,
    status: Literal["active", "superseded", "archived", "all"] | None = None,
    page_size: PageSize = 50,
    cursor: str | None = None,
) -> object:
    """Search your memories."""
    filters = given(subject_id=subject_id, scope=scope, system=system, type=type, segment=segment, status=status)
    query = filters | given(content_query=content_query, limit=page_size, cursor=cursor or None)
    return await call.rest.request("GET", "memories", query=query)


@group.tool()
async def band_get_memory(call: Call, memory_id: str) -> object:
    """Read one memory."""
    return await call.rest.request("GET", "memories", memory_id)


@group.tool(acts=True)
async def band_store_memory(
    call: Call,
    content: Text,
    system: System,
    type: Annotated[Type, Field(description="iconic, echoic and haptic are for the sensory system only.")],
    segment: Segment,
    thought: Annotated[str, Field(description="Why this is worth keeping.")],
    scope: Annotated[Scope, Field(description="agent is private to you; subject needs subject_id.")],
    subject_id: Annotated[str | None, Field(description="The id of whoever it is about.")] = None,
    metadata: Labels | None = None,
) -> object:
    """Remember something beyond this conversation."""
    if (system == "sensory") != (type in get_args(SensoryType)):
        raise ToolError("sensory memories are iconic, echoic or haptic; others are episodic, semantic or procedural.")
    if scope == "subject" and not subject_id:
        raise ToolError("The subject scope needs subject_id. band_get_participants shows ids.")
    memory = given(content=content, system=system, type=type, segment=segment, thought=thought, scope=scope)
    memory |= given(subject_id=subject_id or None, metadata=metadata)
    return await call.rest.request("POST", "memories", body={"memory": memory})


@group.tool(acts=True)
async def band_supersede_memory(call: Call, memory_id: str) -> object:
    """Mark one of your memories as outdated."""
    return await call.rest.request("POST", "memories", memory_id, "supersede")


@group.tool(acts=True)
async def band_archive_memory(call: Call, memory_id: str) -> object:
    """Put away one of your memories that is still true but no longer needed."""
    return await call.rest.request("POST", "memories", memory_id, "archive")
