import gzip

import httpx
import pytest

from band_opencode.background.http_messages import build_request, read_at_most


@pytest.mark.parametrize(
    ("method", "body", "length"), [("GET", None, None), ("POST", None, "0"), ("DELETE", "é".encode(), "2")]
)
def test_a_request_names_its_host_and_the_length_of_any_body(method, body, length):
    request = build_request(method, "http://[::1]:81/a", {"X-Key": "k"}, body, {})
    assert (request.headers["Host"], request.headers["X-Key"]) == ("[::1]:81", "k")
    assert request.headers.get("Content-Length") == length
    assert b"".join(request.stream) == (body or b"")


@pytest.mark.parametrize("is_compressed", [False, True])
@pytest.mark.parametrize(("limit", "expected"), [(1000, b"x" * 1000), (999, None)], ids=["at the limit", "over it"])
async def test_the_limit_counts_the_bytes_after_decompression(is_compressed, limit, expected):
    body, headers = (gzip.compress(b"x" * 1000), {"Content-Encoding": "gzip"}) if is_compressed else (b"x" * 1000, {})
    response = httpx.Response(200, headers=headers, stream=httpx.ByteStream(body))
    assert await read_at_most(response, limit) == expected
