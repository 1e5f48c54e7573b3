"""A local stand-in for Band's agent API and socket, which refuses what Band refuses."""

from band_opencode.sandbox.band.records import Attachment, Member, Refusal, Room, Row
from band_opencode.sandbox.band.server import SandboxBand

__all__ = ["Attachment", "Member", "Refusal", "Room", "Row", "SandboxBand"]
