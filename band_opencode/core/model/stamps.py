"""A room's stamp tells the model which tags the bridge wrote. It is taken out of every text that we pass on."""

import hmac
import re

_STAMP = re.compile("stamp-[0-9a-f]{10}", re.IGNORECASE)


def stamp_for(secret: str, room_id: str) -> str:
    return "stamp-" + hmac.new(secret.encode(), room_id.encode(), "sha256").hexdigest()[:10]


def without_stamps(text: str) -> str:
    """The model can be talked into giving its stamp away, so knowing it must not be enough."""
    return _STAMP.sub("[removed]", text)
