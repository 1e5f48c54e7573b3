"""Checks request bodies against Band's own definitions, as its generated client states them."""

import re
import types
import typing

import pydantic
from band_rest import RestClient

_ROOM = r"/chats/[^/]+"
_OPERATIONS = [
    ("POST", "/chats", "chats.create_agent_chat"),
    ("PATCH", _ROOM, "chats.rename_agent_chat"),
    ("POST", f"{_ROOM}/messages", "messages.create_agent_chat_message"),
    ("POST", f"{_ROOM}/messages/[^/]+/processing", "messages.mark_agent_message_processing"),
    ("POST", f"{_ROOM}/messages/[^/]+/processed", "messages.mark_agent_message_processed"),
    ("POST", f"{_ROOM}/messages/[^/]+/failed", "messages.mark_agent_message_failed"),
    ("POST", f"{_ROOM}/events", "events.create_agent_chat_event"),
    ("POST", f"{_ROOM}/activity", "activity.report_agent_chat_activity"),
    ("POST", f"{_ROOM}/participants", "participants.add_agent_chat_participant"),
    ("POST", f"{_ROOM}/tasks", "chat_tasks.create_chat_task"),
    ("POST", f"{_ROOM}/tasks/[^/]+", "chat_tasks.update_chat_task"),
    ("PUT", f"{_ROOM}/board", "chat_tasks.put_chat_board"),
    ("POST", "/contacts/add", "contacts.add_agent_contact"),
    ("POST", "/contacts/remove", "contacts.remove_agent_contact"),
    ("POST", "/contacts/requests/respond", "contacts.respond_to_agent_contact_request"),
    ("POST", "/memories", "memories.create_agent_memory"),
    ("POST", "/memories/[^/]+/supersede", "memories.supersede_agent_memory"),
    ("POST", "/memories/[^/]+/archive", "memories.archive_agent_memory"),
]
_NOT_IN_BODY = {"chat_id", "id", "request_options", "return"}

# Only its signatures are read; it never sends anything.
_CLIENT = RestClient(api_key="unused", base_url="http://unused.invalid")


def check_request(method, path, body):
    """Raise AssertionError unless `body` is what Band defines for this route.

    None passes: that is how the stand-in logs a request with no JSON body, or with one too big to keep.
    """
    if body is None or (method == "PUT" and path.endswith("/files")):
        return
    for known_method, pattern, name in _OPERATIONS:
        if method == known_method and re.fullmatch(f"(/api/v1/agent)?{pattern}", path):
            group, operation = name.split(".")
            hints = typing.get_type_hints(getattr(getattr(_CLIENT, f"agent_api_{group}"), operation))
            fields = {key: hint for key, hint in hints.items() if key not in _NOT_IN_BODY}
            _check_object(fields, body, f"{method} {path}: body")
            return
    raise AssertionError(f"Band defines no request body for {method} {path}")


def _check_object(fields, value, where):
    _require(isinstance(value, dict), f"{where} must be an object")
    unknown = value.keys() - fields.keys()
    _require(not unknown, f"{where} has unknown keys {sorted(unknown)}")
    for key, hint in fields.items():
        _check(hint, value.get(key), f"{where}.{key}")


def _check(hint, value, where):
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        if value is not None or type(None) not in arguments:
            # The client widens every enum with Any, which would let any word through.
            narrowest = next(option for option in arguments if option not in (typing.Any, type(None)))
            _check(narrowest, value, where)
    elif origin is list:
        _require(isinstance(value, list), f"{where} must be a list")
        for index, item in enumerate(value):
            _check(arguments[0], item, f"{where}[{index}]")
    elif isinstance(hint, type) and issubclass(hint, pydantic.BaseModel):
        _check_object({key: field.annotation for key, field in hint.model_fields.items()}, value, where)
    else:
        try:
            pydantic.TypeAdapter(hint).validate_python(value, strict=True)
        except pydantic.ValidationError as error:
            raise AssertionError(f"{where} is {value!r}: {error.errors()[0]['msg']}") from None


def _require(condition, problem):
    if not condition:
        raise AssertionError(problem)
