"""Commands that set, list and control schedules."""

from band_opencode.core.model.chat import with_handles
from band_opencode.core.model.schedules import Schedule, ScheduledWork
from band_opencode.core.output.text import code, duration, one_line
from band_opencode.core.room import Room
from band_opencode.core.schedules import parsing, running, timing
from band_opencode.core.state import Invocation
from band_opencode.core.turn import worktrees


def schedule(room: Room, invocation: Invocation) -> str:
    try:
        typed = parsing.parse(invocation.argument)
    except ValueError as error:
        return str(error)
    if refusal := running.why_no_more(room, typed.prompt):
        return refusal
    if typed.ship and not room.policy.has_own_branches:
        return worktrees.why_there_is_none(room)
    work = ScheduledWork(with_handles(typed.prompt, room.roster), typed.cron, typed.fresh, typed.ship)
    added = running.add(room, work, invocation.sender, typed.delay_s)
    return f"Schedule {added.name} is set. {_next_run(room, added)} `/schedules remove {added.name}` cancels it."


def schedules(room: Room, invocation: Invocation) -> str:
    match invocation.argument.lower().split():
        case []:
            return _list(room)
        case ["run" | "pause" | "resume" | "remove" as action, name]:
            name = name.removeprefix("#")
            found = running.find(room, name)
            if found is None and action == "remove" and running.waiting_runs(room, name):
                running.remove(room, name)  # one that runs once is off the list as soon as it is due
                return f"Removed schedule {name}."
            if found:
                return _change(room, found, action, invocation)
            return f"There is no schedule {code(name)} here. If it is new in the config, run `band-opencode reload`."
        case _:
            return "Use `/schedules` to list them, or `/schedules run|pause|resume|remove` with a name from that list."


def _list(room: Room) -> str:
    if not room.state.schedules:
        return "This room has no schedules. `/schedule` sets one."
    lines = [_line(room, entry) for entry in room.state.schedules]
    return "\n".join([*lines, "", "`/schedules run|pause|resume|remove NAME` changes one."])


def _line(room: Room, entry: Schedule) -> str:
    facts = [code(entry.work.cron) if entry.work.cron else "once"]
    if entry.work.fresh:
        facts.append("fresh")
    if entry.work.ship:
        facts.append("ships")
    if entry.wake_ups:
        facts.append("my own wake-up")
    else:
        facts.append(f"by {entry.set_by.label}" if entry.set_by else "from the config")
    prompt = one_line(room.agent.secrets.mask(entry.work.prompt))
    return f'- **{entry.name}** ({", ".join(facts)}): "{prompt}". {_next_run(room, entry)}'


def _change(room: Room, entry: Schedule, action: str, invocation: Invocation) -> str:
    if action == "run":
        reason = running.run_now(room, entry)
        return f"I did not run it, because {reason}." if reason else f"Running schedule {entry.name} now."
    if action == "remove":
        if entry.set_by is None:
            return f"Only the operator can remove it, from the config. `/schedules pause {entry.name}` stops it."
        running.remove(room, entry.name)
        return f"Removed schedule {entry.name}."
    entry.is_paused, entry.failures = action == "pause", 0
    if entry.is_paused:
        return f"Paused schedule {entry.name}."
    if entry.set_by and not room.is_approver(entry.set_by):
        entry.set_by = invocation.sender  # who now answers for it
    return f"Resumed schedule {entry.name}. {_next_run(room, entry)}"


def _next_run(room: Room, entry: Schedule) -> str:
    if entry.is_paused:
        return "Paused."
    return f"Next run: {timing.spelled(entry.next_at, entry.timezone)}, in {duration(entry.next_at - room.now)}."
