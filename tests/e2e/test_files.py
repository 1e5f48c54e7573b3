import io
import zipfile
from base64 import b64decode

import pytest

from band_opencode.standins.model import Fail, Say
from tests.support.world import bash, git

PNG = b64decode("iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg==")
PDF = b"%PDF-1.4\n%%EOF\n"
SMART = {"provider_id": "scripted", "model_id": "smart"}


def zipped():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("inside.txt", "packed away")
    return buffer.getvalue()


def media(request):
    """The kinds of file in the whole conversation that the provider got."""
    contents = (message["content"] for message in request.messages if isinstance(message["content"], list))
    return [part["type"] for content in contents for part in content if part["type"] != "text"]


async def send(chat, *files):
    """Send files, see the turn succeed, and return what the model got."""
    attachments = [chat.band.upload(chat.room, *file) for file in files]
    assert await chat.ask("look", Say("Seen."), attachments=attachments) == "Seen."
    return chat.world.model.requests[-1]


@pytest.mark.both_runtimes
async def test_text_is_inlined_media_go_to_a_model_that_takes_them_and_the_rest_is_described(world):
    chat = await world.start(**SMART)
    request = await send(
        chat,
        ("notes.txt", "\ufeffcafé au lait".encode(), "text/plain"),
        ("data.json", b'{"answer": 42}', "application/json"),
        ("dot.png", PNG, "image/png"),
        ("paper.pdf", PDF, "application/pdf"),
        ("bundle.zip", zipped(), "application/zip"),
        ("huge.log", b"x" * 100_001, "text/plain"),
    )
    assert media(request) == ["image_url", "file"]
    notes, data, _, _, bundle, huge = request.user_text.split("File attached")[1:]
    assert ">\ncafé au lait\n</file-" in notes
    assert '{"answer": 42}' in data
    assert "not included" in bundle
    assert "packed away" not in bundle
    assert "over the limit of 100,000 bytes" in huge

    await chat.command("/model scripted/basic")
    request = await send(chat, ("dot.png", PNG, "image/png"))
    assert media(request) == []
    assert "this model cannot read it" in request.user_text


async def test_a_corrupt_or_rejected_image_breaks_no_later_turn(world):
    chat = await world.start(**SMART)
    request = await send(chat, ("broken.png", b"not a picture", "image/png"))
    assert media(request) == []
    assert "broken.png" in request.user_text

    world.model.fallback = lambda request: Fail(400, "Unsupported image") if media(request) else Say("No image.")
    rejected = chat.say("look", attachments=[world.band.upload(chat.room, "dot.png", PNG, "image/png")])
    assert await chat.settled(rejected) == "failed"
    assert await chat.ask("and without it?") == "No image."
    (error,) = chat.texts("error")
    assert "Unsupported image" in error


async def test_a_long_patch_is_a_file_that_git_applies_or_is_cut_where_band_has_no_files(world):
    world.make_repository()
    plain_agent = world.add_agent("plain")
    plain_agent.files = False
    without_files = world.add_chat(agent=plain_agent)
    chat = await world.start(approval_mode="auto_accept")
    script = "seq 3000 > 'many lines.txt'; printf 'no newline' > ending.txt; rm notes.txt"
    await chat.ask("write much", bash(script), Say("Written."))
    assert "`many lines.txt` +3000 -0" in await chat.ask("/diff")
    ((patch,),) = [row.attachments for row in chat.rows("text") if row.attachments]
    (world.folder / patch.name).write_bytes(patch.data)
    git(world.project, "apply", "--reverse", world.folder / patch.name)
    assert git(world.project, "status", "--porcelain") == ""

    await without_files.ask("write much", bash(script), Say("Written."))
    assert (await without_files.command("/diff")).endswith("more characters are not shown.**")
