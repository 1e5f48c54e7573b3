"""Commands for the model, variant and mode."""

from band_opencode.core.jobs import Choose, ReadCatalog, Steps
from band_opencode.core.model.choices import Catalog, Setting
from band_opencode.core.model.problems import Problem, UnknownChoice
from band_opencode.core.output import notices
from band_opencode.core.output.text import code, listing
from band_opencode.core.room import Room
from band_opencode.core.state import Invocation
from band_opencode.core.turn import admission
from band_opencode.core.turn.models import waiting_request

MAX_MODELS_LISTED = 40


def describe(room: Room, setting: Setting) -> str:
    selected, effective = room.choices.get(setting), room.state.task.effective.get(setting)
    last_used = f" (last used: {code(effective)})" if effective and effective != selected else ""
    return f"{setting.capitalize()}: {code(selected) if selected else 'auto'}{last_used}"


def choose(setting: Setting, room: Room, invocation: Invocation) -> Steps:
    if not invocation.argument:
        return (yield from _show(setting, room))
    value = None if invocation.argument.lower() == "auto" else invocation.argument.strip("`")
    wanted = room.choices.but(setting, value)
    dropped: list[UnknownChoice] = []
    while True:
        try:
            yield Choose(room.state.task.session, wanted)
            break
        except UnknownChoice as unknown:
            if unknown.setting == setting:
                if setting == "mode":
                    admission.mode_change_failed(room, invocation.request)
                return f"{unknown} It stays {code(room.choices.get(setting) or 'auto')}."
            wanted = wanted.but(unknown.setting, None)
            dropped.append(unknown)
        except Problem as problem:
            if setting != "mode":
                raise
            return _set_mode_unchecked(room, value, problem)
    if setting == "mode":
        room.state.is_mode_unchecked = False
    room.state.chosen |= {setting: value} | dict.fromkeys(unknown.setting for unknown in dropped)
    is_too_late = room.state.turn or (setting != "model" and waiting_request(room))
    when = ", from the next turn" if is_too_late else ""
    sentences = [f"The {setting} is now {code(value or 'auto')}{when}."]
    if setting == "model" and value is None and room.state.task.session:
        sentences.append("OpenCode may keep to the one that this session last used.")
    return " ".join([*sentences, *map(notices.reset_to_auto, dropped)])


def _set_mode_unchecked(room: Room, mode: str | None, problem: Problem) -> str:
    """Otherwise the next message would run in the mode that its sender has just turned down."""
    room.state.chosen["mode"], room.state.is_mode_unchecked = mode, True
    name = code(mode or "auto")
    return f"I could not check that. {problem} The next turn runs in {name} mode, and fails if there is no such mode."


def _show(setting: Setting, room: Room) -> Steps:
    if setting == "model":
        return f"{describe(room, setting)}\n`/models` lists the choices."
    catalog: Catalog = yield ReadCatalog(room.state.task.session)
    options = catalog.options(setting, room.choices)
    if not options:
        return f"{describe(room, setting)}\nThere is none to choose with this model. `/models` lists other models."
    return f"{describe(room, setting)}\nChoices: {listing([code(option) for option in (*options, 'auto')])}"


def models(room: Room, invocation: Invocation) -> Steps:
    catalog: Catalog = yield ReadCatalog(room.state.task.session)
    names = [name for name in catalog.models if invocation.argument.casefold() in name.casefold()]
    if not catalog.models:
        return "OpenCode has no models. The operator should run `opencode auth login` as the account that runs it."
    if not names:
        return "No model matches that."
    lines = [describe(room, "model")]
    for name in names[:MAX_MODELS_LISTED]:
        variants = catalog.models[name].variants
        lines.append(f"- {code(name)}" + (f" (variants: {listing(variants)})" if variants else ""))
    if len(names) > MAX_MODELS_LISTED:
        lines.append(f"\n{len(names) - MAX_MODELS_LISTED} more. Narrow it down with `/models <word>`.")
    return "\n".join(lines)
