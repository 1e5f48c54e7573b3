"""What the model did, from stored steps or from events, which give the same ids."""

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass, field

from band_opencode.core.model.observations import Activity, FilesChanged, Step, Thought, ToolKind, ToolUse
from band_opencode.opencode.protocol import Json
from band_opencode.opencode.usage import usage
from band_opencode.opencode.v2 import transcript
from band_opencode.opencode.wording import relative

_TOOL_KINDS: dict[str, ToolKind] = {
    "shell": "command",
    "bash": "command",  # OpenCode runs it as `shell`
    "edit": "edit",
    "write": "edit",
    "patch": "edit",
    "subagent": "subagent",
    "todowrite": "todo",
}
_NO_SUCH_TOOL = "No tool named "
_CALL_STATUSES = {"session.tool.called": "running", "session.tool.success": "completed", "session.tool.failed": "error"}


@dataclass
class ActivityReader:
    tool_server: str
    directory: str
    root: str  # of the repository
    _calls: dict[str, Json] = field(default_factory=dict)  # under way; only a call's first event has its name

    def stored(self, message: Json, by_subagent: bool) -> Iterator[Activity]:
        if message["type"] == "compaction" and "tokens" in message:
            yield Step(message["id"], usage(message), by_subagent=by_subagent)
        if message["type"] != "assistant":
            return
        thoughts = (part for part in message["content"] if part["type"] == "reasoning")
        for number, thought in enumerate(thoughts):
            if thought["text"] and thought.get("time", {}).get("completed") and not by_subagent:
                yield Thought(f"{message['id']}:{number}", thought["text"])
        for call in transcript.tool_calls(message):
            yield from self._call(message["id"], call, by_subagent)
        if message["time"].get("completed"):
            yield from self._finished(message["id"], message | message.get("snapshot", {}), by_subagent)

    def live(self, type: str, data: Json, by_subagent: bool) -> Iterator[Activity]:
        step_id = data["assistantMessageID"]
        if type == "session.reasoning.ended" and data["text"] and not by_subagent:
            yield Thought(f"{step_id}:{data['ordinal']}", data["text"])
        elif type == "session.step.ended":
            yield from self._finished(step_id, data, by_subagent)
        elif type == "session.tool.input.started":
            self._calls[step_id + data["id"]] = {"id": data["id"], "name": data["name"], "state": {}}
        elif type in _CALL_STATUSES and (call := self._calls.get(key := step_id + data["id"])):
            call["state"] |= data | {"status": _CALL_STATUSES[type]}
            yield from self._call(step_id, call, by_subagent)
            if type != "session.tool.called":
                del self._calls[key]

    def _finished(self, step_id: str, step: Json, by_subagent: bool) -> Iterator[Activity]:
        """In a git repository a step lists the files that it changed, by commands too."""
        if paths := [posixpath.join(self.root, file) for file in step.get("files") or ()]:
            yield self._changed(paths)
        yield Step(step_id, usage(step), step.get("finish") == "stop", by_subagent)

    def _call(self, step_id: str, call: Json, by_subagent: bool) -> Iterator[Activity]:
        state, name = call["state"], call["name"].removeprefix(self.tool_server + "_")
        if state["status"] == "streaming":
            return
        error, arguments = state.get("error"), state.get("input") or {}
        output = None if state["status"] == "running" else error["message"] if error else _text(state["content"])
        is_invalid = error and error["message"].startswith(_NO_SUCH_TOOL)
        kind: ToolKind = "invalid" if is_invalid else _TOOL_KINDS.get(call["name"], "other")
        yield ToolUse(
            f"{step_id}:{call['id']}",
            call["id"],
            name,
            arguments,
            is_ours=name != call["name"] and not by_subagent,  # a subagent must never be taken for the room's caller
            output=output,
            failed=bool(error),
            kind=kind,
            step_id=step_id,
            command=str(arguments.get("command", "")) if kind == "command" else "",
            was_declined=bool(error) and (error["type"].startswith("permission.") or output == transcript.DECLINED),
            by_subagent=by_subagent,
        )
        if kind == "edit" and state["status"] == "completed":
            listed = [file["file"] for file in state.get("metadata", {}).get("files", ())]
            if paths := listed or [arguments[key] for key in ("path", "filePath") if key in arguments]:
                yield self._changed(paths)

    def _changed(self, paths: list[str]) -> FilesChanged:
        return FilesChanged(tuple(relative(str(path), self.directory) for path in paths))


def _text(content: list[Json]) -> str:
    return "\n".join(block["text"] for block in content if block["type"] == "text")
