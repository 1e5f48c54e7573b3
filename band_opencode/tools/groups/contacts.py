"""The agent's contacts."""

from typing import Literal

from band_opencode.tools.caller import ToolError
from band_opencode.tools.tool import Call, Group, PageNumber, PageSize, Text, given

group = Group()


@group.tool()
async def band_list_contacts(call: Call, page: PageNumber = 1, page_size: PageSize = 50) -> object:
    """List your contacts."""
    return await call.rest.request("GET", "contacts", query={"page": page, "page_size": page_size})


@group.tool()
async def band_list_contact_requests(
    call: Call,
    page: PageNumber = 1,
    page_size: PageSize = 50,
    sent_status: Literal["pending", "approved", "rejected", "cancelled", "all"] = "pending",
) -> object:
    """List the contact requests that you have received and sent."""
    query = given(page=page, page_size=page_size, sent_status=sent_status)
    return await call.rest.request("GET", "contacts", "requests", query=query)


@group.tool(acts=True)
async def band_add_contact(call: Call, handle: Text, message: str | None = None) -> object:
    """Ask a person or an agent to become your contact."""
    return await call.rest.request("POST", "contacts", "add", body=given(handle=_bare(handle), message=message))


@group.tool(acts=True)
async def band_remove_contact(call: Call, handle: str | None = None, contact_id: str | None = None) -> object:
    """Remove a contact, by handle or by contact_id."""
    body = _at_least_one(handle=_bare(handle), contact_id=contact_id)
    return await call.rest.request("POST", "contacts", "remove", body=body)


@group.tool(acts=True)
async def band_respond_contact_request(
    call: Call, action: Literal["approve", "reject", "cancel"], handle: str | None = None, request_id: str | None = None
) -> object:
    """Approve or reject a request that you received, or cancel one that you sent. Give handle or request_id."""
    body = {"action": action} | _at_least_one(handle=_bare(handle), request_id=request_id)
    return await call.rest.request("POST", "contacts", "requests", "respond", body=body)


def _bare(handle: str | None) -> str | None:
    return handle and handle.strip().removeprefix("@")


def _at_least_one(**choices: str | None) -> dict[str, str]:
    if chosen := {name: value for name, value in choices.items() if value}:
        return chosen
    raise ToolError(f"Give {' or '.join(choices)}.")
