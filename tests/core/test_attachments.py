import re

import pytest

from band_opencode.core.model.attachments import MAX_BYTES, File, present, size_limit
from band_opencode.core.model.chat import Attachment


def file(data, content_type, name="f", size=None):
    return File(Attachment("id", name, content_type, len(data) if size is None else size), data)


@pytest.mark.parametrize(
    "content_type",
    ["text/plain; charset=utf-8", "application/json", "application/octet-stream", "video/mp2t", "image/svg+xml", ""],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_text_is_inlined_whatever_type_it_was_given(content_type, encoding):
    text, sent = present([file("café\r\n".encode(encoding), content_type)], ("image", "pdf"))
    assert re.search(r"its text follows.\n<(file-\w{16})>\ncafé\r\n\n</\1>\Z", text)
    assert sent == []


@pytest.mark.parametrize("data", ["café".encode("utf-16"), "café".encode("latin-1"), b"PK\x03\x04\x14\0\0"])
def test_other_bytes_are_described_with_the_cause(data):
    text, sent = present([file(data, "text/plain")], ("image", "pdf"))
    assert ("not included: it is not UTF-8 text" in text, sent) == (True, [])


def test_a_model_gets_only_the_media_that_it_takes():
    image, pdf = file(b"\x89PNG", "IMAGE/PNG"), file(b"%PDF", "application/pdf")
    text, sent = present([image, pdf], ("image",))
    assert (sent, text.endswith("this model cannot read it")) == ([image], True)
    assert present([image, pdf], ("image", "pdf"))[1] == [image, pdf]


@pytest.mark.parametrize(("kind", "type"), [("text", "text/csv"), ("image", "image/gif"), ("pdf", "application/pdf")])
def test_each_kind_has_its_limit(kind, type):
    fitting, too_large = (file(b"x", type, size=MAX_BYTES[kind] + extra) for extra in (0, 1))
    assert size_limit(fitting.attachment) == MAX_BYTES[kind]
    assert "not included" not in present([fitting], ("image", "pdf"))[0]
    text, sent = present([too_large], ("image", "pdf"))
    assert (f"over the limit of {MAX_BYTES[kind]:,} bytes" in text, sent) == (True, [])


def test_a_messages_text_files_are_limited_together():
    text, _ = present([file(b"x" * 100_000, "text/plain")] * 4, ())
    assert (text.count("its text follows"), text.count("over 300,000 bytes together")) == (3, 1)


def test_a_failed_download_is_named_and_a_name_stays_on_its_line():
    text, _ = present([file(None, "image/png", name='a"\nb.png', size=5)], ("image",))
    (line,) = text.strip().splitlines()
    assert '"a\\"\\nb.png"' in line
    assert line.endswith("it could not be downloaded")
