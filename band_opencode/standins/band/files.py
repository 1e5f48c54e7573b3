"""Routes for a room's files."""

import hashlib
import re

from starlette.responses import Response

from band_opencode.standins.band.records import Refusal, Room, invalid, not_found
from band_opencode.standins.band.rest import Call, Routes, ok

MAX_UPLOAD_BYTES = 25_000_000
"""Band does not publish its limit."""

_SIGNATURES = {
    b"\x89PNG": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF8": "image/gif",
    b"%PDF": "application/pdf",
}


def upload(call: Call) -> Response:
    room, headers, data = _room(call), call.request.headers, call.payload
    name, digest = headers.get("x-file-name", ""), headers.get("x-file-sha256", "")
    if not re.fullmatch(r"[ -~]+", name) or not re.fullmatch(r"[0-9a-f]{64}", digest):
        raise Refusal(400, "bad_request", "x-file-name must be printable ASCII and x-file-sha256 lowercase hex")
    if len(data) > MAX_UPLOAD_BYTES:
        raise Refusal(413, "payload_too_large", f"A file can have at most {MAX_UPLOAD_BYTES} bytes")
    if digest != hashlib.sha256(data).hexdigest():
        raise invalid("/x-file-sha256", "does not match the body")
    return ok(call.world.upload(room, name, data, _sniff(data)).to_json(), 201)


def download(call: Call) -> Response:
    if not (file := _room(call).files.get(call.id)):
        raise not_found("File")
    size = len(file.data)
    span = re.fullmatch(r"bytes=(?:(\d+)-(\d*)|-(\d+))", call.request.headers.get("range", ""))
    if not span:
        return Response(file.data, media_type=file.content_type)
    first = int(span[1]) if span[1] else max(size - int(span[3]), 0)
    last = min(int(span[2] or size), size - 1)
    if first > last:
        return Response(status_code=416, headers={"Content-Range": f"bytes */{size}"})
    headers = {"Content-Range": f"bytes {first}-{last}/{size}"}
    return Response(file.data[first : last + 1], 206, headers, file.content_type)


def _room(call: Call) -> Room:
    if not call.agent.files:
        raise not_found("Route")
    return call.room


def _sniff(data: bytes) -> str:
    """Band goes by the bytes, whatever type the uploader declares."""
    for signature, content_type in _SIGNATURES.items():
        if data.startswith(signature):
            return content_type
    return "application/octet-stream" if b"\0" in data else "text/plain"


ROUTES: Routes = [
    ("PUT", "/chats/{room}/files", upload),
    ("GET", "/chats/{room}/files/{id}", download),
]
