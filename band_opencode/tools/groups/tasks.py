"""A room's task board."""

from typing import Annotated, Literal

from pydantic import Field

from band_opencode.tools.caller import ToolError
from band_opencode.tools.tool import Call, Group, PageSize, Text, given

group = Group()

TaskId = Annotated[str, Field(description="The task's id, or its number on the board.")]
Include = Literal["history"] | None


@group.tool()
async def band_list_tasks(
    call: Call,
    chat_id: str,
    state: Literal["active", "cancelled", "superseded", "archived", "all"] = "active",
    cursor: str | None = None,
    limit: PageSize = 50,
) -> object:
    """List the tasks on the room's board."""
    query = given(state=state, cursor=cursor or None, limit=limit)
    return await call.rest.request("GET", "chats", chat_id, "tasks", query=query)


@group.tool()
async def band_get_task(call: Call, chat_id: str, id: TaskId, include: Include = None) -> object:
    """Read one task."""
    return await call.rest.request("GET", *_task(chat_id, id), query=given(include=include))


@group.tool()
async def band_get_task_history(
    call: Call, chat_id: str, id: TaskId, cursor: str | None = None, limit: PageSize = 50
) -> object:
    """List a task's changes and comments, oldest first."""
    query = given(cursor=cursor or None, limit=limit)
    return await call.rest.request("GET", *_task(chat_id, id), "history", query=query)


@group.tool(acts=True)
async def band_create_task(
    call: Call, chat_id: str, subject: Text, detail: str | None = None, supersedes_id: str | None = None
) -> object:
    """Add an unassigned task to the room's board, optionally in place of another."""
    body = given(subject=subject, detail=detail, supersedes_id=supersedes_id or None)
    return await call.rest.request("POST", "chats", chat_id, "tasks", body=body)


@group.tool(acts=True)
async def band_update_task(
    call: Call,
    chat_id: str,
    id: TaskId,
    status: Literal["pending", "in_progress", "blocked", "in_review", "failed", "completed"] | None = None,
    active_form: Annotated[str | None, Field(description="What you are doing now, such as 'Running tests'.")] = None,
    comment: str | None = None,
    subject: Text | None = None,
    detail: str | None = None,
    state: Literal["cancelled", "archived", "active"] | None = None,
) -> object:
    """Change a task or comment on it. Setting a status assigns the task to you."""
    body = given(status=status, active_form=active_form, comment=comment, subject=subject, detail=detail, state=state)
    if not body:
        raise ToolError("Give at least one of status, active_form, comment, subject, detail and state.")
    return await call.rest.request("POST", *_task(chat_id, id), body=body)


@group.tool()
async def band_get_board(call: Call, chat_id: str, include: Include = None) -> object:
    """Read the room's goal."""
    return await call.rest.request("GET", "chats", chat_id, "board", query=given(include=include))


@group.tool(acts=True)
async def band_set_board(
    call: Call, chat_id: str, goal_title: str | None = None, goal_summary: str | None = None
) -> object:
    """Set the room's goal."""
    if not (body := given(goal_title=goal_title, goal_summary=goal_summary)):
        raise ToolError("Give goal_title, goal_summary or both.")
    return await call.rest.request("PUT", "chats", chat_id, "board", body=body)


def _task(room_id: str, id: str) -> tuple[str, ...]:
    return "chats", room_id, "tasks", id.removeprefix("#")
