"""Format 3: a room has tasks, and shipping is a turn. There are no reserved prompts, and a schedule has its `work`."""

import json
import sqlite3

from band_opencode.store.migrations.format_2 import Json

_OF_THE_SESSION = (
    "needs_history",
    "history",
    "last_prompt_id",
    "is_undone",
    "first_refused_prompt_id",
    "held_request_id",
    "effective",
    "context_tokens",
    "context_limit",
)


def migrate(db: sqlite3.Connection) -> None:
    for room_id, document in db.execute("SELECT id, state FROM rooms").fetchall():
        room = json.loads(document)
        for schedule in room.get("schedules", ()):
            schedule["work"] = schedule.pop("task")
        if turn := room["turn"]:
            _turn(room, turn)
        _make_tasks(room)
        _note_who_had_it_open(db, room_id, room)
        _name_the_task_of_held_work(db, room_id)
        _queue_pending_ships(db, room_id, room)
        db.execute("UPDATE rooms SET state = ? WHERE id = ?", (_dumped(room), room_id))


def _dumped(record: Json) -> str:
    return json.dumps(record, ensure_ascii=False)


def _turn(room: Json, turn: Json) -> None:
    turn["claim"] = turn.pop("delivery")
    *_, reservation = [prompt.pop("reservation", None) for prompt in turn["prompts"]]
    if reservation and turn["phase"] == "preparing" and room["session"]:
        _count_as_sent(room, turn, reservation)
    if session := turn.get("session"):
        turn["session"] = {key: value for key, value in session.items() if key != "project"}
    for request in (turn["request"], *(steer["request"] for steer in turn.get("steers", ()))):
        request["task"] = 1


def _count_as_sent(room: Json, turn: Json, reservation: Json) -> None:
    """Format 2 could send a reserved prompt without recording that. If it never ran, it is sent again under its id."""
    prompt_id, session = reservation["prompt_id"], room["session"]
    turn["prompts"][-1]["id"] = prompt_id
    session["followed_prompt_id"] = max(session["followed_prompt_id"], prompt_id)
    turn |= {"phase": "running", "session": session, "sent_under": reservation["policy"]}
    room |= {"last_prompt_id": turn["prompts"][0]["id"], "is_undone": False}


def _make_tasks(room: Json) -> None:
    """What the room was working on becomes task 1. An earlier session joins the task of the worktree that it was in."""
    first = {key: room.pop(key) for key in _OF_THE_SESSION if key in room}
    first |= _task(1, room.pop("worktree", None)) | {"project": room.pop("project", None)}
    if session := room.pop("session"):
        session.pop("project", None)
        first |= {"session": session, "title": session.get("topic", "")}
    tasks = [first, *(_task(n, worktree) for n, worktree in enumerate(room.pop("earlier_worktrees", ()), 2))]
    by_directory = {task["worktree"]["directory"]: task for task in tasks if task["worktree"]}
    for place, session in enumerate(room.pop("archive"), 1):
        project, session["left_at"] = session.pop("project", None), -place  # only the order is known
        if (task := by_directory.get(session["directory"])) is None:
            tasks.append(task := _task(len(tasks) + 1, None))
        if task is first or "session" in task:
            task["earlier_sessions"].append(session)
        else:
            task |= {"session": session, "project": project, "title": session.get("topic", "")}
    room |= {"tasks": tasks, "tasks_made": len(tasks)}


def _task(number: int, worktree: Json | None) -> Json:
    task: Json = {"number": number, "worktree": worktree, "earlier_sessions": [], "is_a_persons": True}
    if worktree:
        worktree["folder"] = "ready" if worktree.pop("is_ready", False) else "new"
        if worktree.get("ship_output") is not None and not worktree.get("title"):
            task["state"] = "shipped"
    return task


def _note_who_had_it_open(db: sqlite3.Connection, room_id: str, room: Json) -> None:
    """In a room where only jobs have run, task 1 is the last job's."""
    query = "SELECT json_extract(entry, '$.origin'), outcome FROM history WHERE room_id = ? AND outcome != 'skipped'"
    runs = db.execute(f"{query} ORDER BY position", (room_id,)).fetchall()
    origins = [origin for origin, _ in runs]
    is_answering = room["turn"] and room["turn"]["request"]["origin"]["kind"] == "band_message"
    if origins and "message" not in origins and not is_answering:
        went_well = runs[-1][1] in ("replied", "silent")
        room["tasks"][0] |= {"is_a_persons": False, "origin": origins[-1], "ended_in_a_delivery": went_well}


def _name_the_task_of_held_work(db: sqlite3.Connection, room_id: str) -> None:
    """A request whose turn had begun has an account, or a prompt in the session."""
    db.execute(
        "UPDATE queue SET request = json_set(request, '$.task', 1) WHERE room_id = ? "
        "AND coalesce(json_extract(request, '$.account'), json_extract(request, '$.prompt_id')) IS NOT NULL",
        (room_id,),
    )


def _queue_pending_ships(db: sqlite3.Connection, room_id: str, room: Json) -> None:
    """Each keeps its request's id, under which git's folder records the steps that have run."""
    for command in [each for each in room["pending_commands"] if each["name"] == "ship"]:
        room["pending_commands"].remove(command)
        request = command["request"]
        shipping = {"is_due": True, "is_asked": not request.get("ship"), "title": command["argument"]}
        request |= {"task": 1, "ship": True, "shipping": shipping, "account": _take_back_account(db, request["id"])}
        db.execute("INSERT INTO queue VALUES (?, ?, ?)", (room_id, request["id"], _dumped(request)))


def _take_back_account(db: sqlite3.Connection, request_id: str) -> Json | None:
    """Format 2 gave a job its outcome before it shipped. It gets that when the shipping ends."""
    query = "SELECT position, entry FROM history WHERE id = ? ORDER BY position DESC LIMIT 1"
    if (row := db.execute(query, (request_id,)).fetchone()) is None:
        return None
    db.execute("DELETE FROM history WHERE position = ?", (row[0],))
    entry = json.loads(row[1])
    account = {key: entry[key] for key in ("duration_s", "usage", "files", "asks", "is_incomplete", "reply")}
    return account | {"commands": {str(number): text for number, text in enumerate(entry["commands"])}}
