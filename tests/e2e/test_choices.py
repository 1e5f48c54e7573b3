from band_opencode.standins.model import Call, Say


async def used(world, chat):
    """The model and the variant of a new turn, and whether OpenCode told the model that it is planning."""
    assert await chat.ask("hello", Say("Hi.")) == "Hi."
    request = world.model.requests[-1]
    return request.model, request.body.get("reasoning_effort"), "plan mode" in request.user_text.lower()


async def test_a_choice_holds_once_accepted_and_outlasts_a_restart(world):
    chat = await world.start()
    assert "Only an approver (@olive)" in await chat.command("/model scripted/smart", by=world.guest)
    assert await chat.command("/model scripted/smart") == "The model is now `scripted/smart`."
    assert await chat.command("/effort high") == "The variant is now `high`."
    assert await chat.command("/agent plan") == "The mode is now `plan`."
    assert "`scripted/basic`, `scripted/smart`. It stays `scripted/smart`." in await chat.command("/model scripted/x")
    assert "`low`, `high`. It stays `high`." in await chat.command("/variant max")
    assert "`build`, `plan`. It stays `plan`." in await chat.command("/mode general")
    assert await used(world, chat) == ("smart", "high", True)

    await world.restart(kill=True)
    assert await used(world, chat) == ("smart", "high", True)
    assert await chat.command("/model scripted/basic") == (
        "The model is now `scripted/basic`. The variant `high` is not on offer now, so it is back to `auto`."
    )
    assert await used(world, chat) == ("basic", None, True)


async def test_the_config_gives_defaults_auto_sends_nothing_and_drift_replaces_no_choice(world):
    untouched = world.add_chat()
    defaults = {"provider_id": "scripted", "model_id": "smart", "variant": "low", "agent": "plan"}
    chat = await world.start(approval_mode="auto_accept", **defaults)
    await chat.ask("write", Call("write", {"filePath": "made.txt", "content": "x"}), Say("Tried."))
    assert not (world.project / "made.txt").exists()

    elsewhere = {"model": {"providerID": "scripted", "modelID": "basic"}, "agent": "build"}
    parts = [{"type": "text", "text": "typed in OpenCode itself"}]
    await world.api("POST", f"/session/{chat.session_ids()[0]}/message", elsewhere | {"parts": parts})
    assert world.model.requests[-1].model == "basic"
    assert await used(world, chat) == ("smart", "low", True)

    for command in ("/variant auto", "/mode auto", "/model AUTO", "/new"):
        await chat.command(command)
    await world.restart()
    assert await used(world, chat) == ("basic", None, False)
    assert await used(world, untouched) == ("smart", "low", True)


async def test_the_catalog_is_live_and_a_saved_value_that_leaves_it_becomes_auto(world):
    async def reconfigure(config):
        world.configure_project(config)
        await world.api("POST", "/instance/dispose")

    chat = await world.start()
    assert "preview" not in await chat.command("/models")
    preview = {"preview": {"variants": {"deep": {"reasoningEffort": "high"}}}}
    await reconfigure({"provider": {"scripted": {"models": preview}}, "agent": {"review": {"mode": "primary"}}})
    assert await chat.command("/models PREV") == "Model: auto\n- `scripted/preview` (variants: deep)"
    for command in ("/model scripted/preview", "/variant deep", "/mode review"):
        assert " is now " in await chat.command(command)
    assert await used(world, chat) == ("preview", "high", False)

    await reconfigure({})
    assert await used(world, chat) == ("basic", None, False)
    assert [text for text in chat.texts() if "back to `auto`" in text] == [
        f"The {choice} is not on offer now, so it is back to `auto`."
        for choice in ("model `scripted/preview`", "variant `deep`", "mode `review`")
    ]
    assert "- Model: auto (last used: `scripted/basic`)" in await chat.command("/status")
    assert not chat.rows("error")
