"""Something in a session's history makes the provider refuse every prompt. The ways out that the room is given work."""

from band_opencode.standins import model
from band_opencode.standins.model import Fail, Say
from tests.support.world import bash


async def test_undo_and_compact_recover_a_session_that_the_provider_refuses(world, monkeypatch):
    refused_in = {"tool"}

    def provider(request):
        if any(message["role"] in refused_in and "unfit" in str(message) for message in request.messages):
            return Fail(400, "Invalid content")
        return bash("printf un%s fit") if request.tools and "spoil it" in request.user_text else Say("Fine.")

    async def spoil():
        assert [await chat.settled(chat.say(text)) for text in ("spoil it", "again")] == ["failed", "failed"]

    for opening in [opening for opening in model.HOUSEKEEPING if "summarization" in opening]:
        monkeypatch.delitem(model.HOUSEKEEPING, opening)  # a provider judges the request for a summary like any other
    monkeypatch.setattr(model, "SUMMARY_REQUEST", "matches nothing")
    monkeypatch.setattr(world.model, "fallback", provider)
    chat = await world.start(approval_mode="auto_accept")

    await spoil()
    assert (await chat.command("/compact")).startswith("Compacted")
    assert await chat.ask("and now?") == "Fine."

    refused_in.add("user")  # OpenCode puts the history to be summarised into one user message
    await spoil()
    assert (await chat.command("/compact")).startswith("That did not work")
    await chat.command("/undo")
    assert await chat.ask("and now?") == "Fine."
    assert len(set(chat.session_ids())) == 1
