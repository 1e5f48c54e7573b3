"""A local stand-in for Band's agent API and socket, which refuses what Band refuses."""

from band_opencode.standins.band.records import Attachment, Member, Refusal, Room, Row
from band_opencode.standins.band.server import BandStandIn

__all__ = ["Attachment", "BandStandIn", "Member", "Refusal", "Room", "Row"]
