"""The table of Band's tools. To add one, write a decorated function in its group's file."""

from band_opencode.tools.groups import chat, contacts, files, memory, tasks

GROUPS = {
    "chat": chat.group,
    "contacts": contacts.group,
    "memory": memory.group,
    "files": files.group,
    "tasks": tasks.group,
}
