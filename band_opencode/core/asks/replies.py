"""Reading a chat message as the answer to a permission."""

import re
from dataclasses import dataclass

from band_opencode.core.asks.types import Decision


@dataclass(frozen=True, slots=True)
class ApprovalReply:
    """A chat message that reads as `approve`, `always` or `reject`."""

    decision: Decision
    number: int | None
    reason: str
    could_be_prose: bool  # "always use tabs", "reject empty input"


_DECISIONS: dict[str, Decision] = {
    "approve": "once",
    "always": "always",
    "approve-session": "always",
    "reject": "reject",
    "decline": "reject",
}
_RULING = re.compile(
    r"(?P<slash>/?)(?P<word>[a-z-]+)(?:[\s:]+#?(?P<number>[0-9]{1,9}))?(?:(?P<gap>[\s.,:;!]+)(?P<reason>.*))?",
    re.IGNORECASE | re.DOTALL,
)


def read_approval_reply(text: str) -> ApprovalReply | None:
    match = _RULING.fullmatch(text.strip("`"))
    if not match or (decision := _DECISIONS.get(match["word"].lower())) is None:
        return None
    number = int(match["number"]) if match["number"] else None
    reason = (match["reason"] or "").strip()
    is_set_off = match["slash"] or number is not None or not reason or match["gap"].strip()
    return ApprovalReply(decision, number, reason, could_be_prose=not is_set_off)


_YES_OR_NO = re.compile(
    r"(?:(?:y|yes|yep|yeah|yup|ok|okay|sure|fine|lgtm|looks good|approved|allow|go|go ahead|go for it|do it|proceed"
    r"|\+1|👍|✅|n|no|nope|deny|denied|rejected|👎|please|thanks|#?[0-9]{1,9})[\s.,!]*){1,4}",
    re.IGNORECASE,
)


def is_bare_yes_or_no(text: str) -> bool:
    """It is surely meant for an open request, but is too loose a word to decide one by."""
    return bool(_YES_OR_NO.fullmatch(text))
