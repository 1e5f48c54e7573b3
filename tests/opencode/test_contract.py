"""What the bridge relies on in `opencode/protocol.py`, held true of every runtime and of the tests' fake alike.

The tests of one runtime share a room and its session, because a second session would cost `acp` a second process.
"""

from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, replace
from unittest.mock import AsyncMock

import pytest

from band_opencode.core import jobs
from band_opencode.core.asks.types import Option, Permission, PermissionAnswer, Query, QuestionAnswer
from band_opencode.core.events import Hint, Progressed
from band_opencode.core.model.choices import Choices
from band_opencode.core.model.observations import FilesChanged, Progress, Step, Thought, ToolUse
from band_opencode.core.model.problems import Problem, SessionBusy, SessionGone, UnknownChoice, Unsupported
from band_opencode.core.model.usage import Usage
from band_opencode.core.policy import Policy
from band_opencode.core.state import Session
from band_opencode.opencode.protocol import RoomContext, ToolServer
from band_opencode.standins.model import Call, Calls, Fail, Gate, Say, ScriptedModel
from band_opencode.tools.endpoint import ToolEndpoint
from tests.support.fake_runtime import MODELS, FakeOpenCode
from tests.support.guards import conversation, question, report, task, write
from tests.support.runtime_room import AUTO, TOKEN, EchoToolbox, Room, open_real
from tests.support.world import bash


@pytest.fixture(
    scope="module",
    params=["fake", *(pytest.param(kind, marks=pytest.mark.opencode) for kind in ("serve", "serve2", "acp"))],
)
async def shared_room(request, tmp_path_factory):
    kind, folder = request.param, tmp_path_factory.mktemp("contract")
    (project := folder / "project").mkdir()
    async with AsyncExitStack() as stack:
        model = await stack.enter_async_context(ScriptedModel())
        endpoint = ToolEndpoint()
        stack.push_async_callback(endpoint.close)
        if kind == "fake":
            opencode = FakeOpenCode(model)
            opencode.toolboxes[TOKEN], open_runtime = EchoToolbox(), opencode.runtime
        else:
            endpoint.add(TOKEN, EchoToolbox())
            open_runtime = await open_real(stack, kind, model, folder)
        room = Room(kind, model, project)
        policy = Policy(directory=str(project), runtime="acp" if kind == "acp" else "serve")
        tools = ToolServer("band_0", TOKEN, ("band",), endpoint.ensure)
        room.runtime = open_runtime(RoomContext("room", "Title", policy, tools, room.news.append))
        yield room


@pytest.fixture
async def room(shared_room):
    shared_room.news.clear()
    shared_room.model.requests.clear()
    yield shared_room
    if shared_room.session:
        await shared_room.runtime.abort(shared_room.session)


async def test_an_unknown_session_is_never_replaced_in_silence(room):
    with pytest.raises(Problem) as failure:
        await room.runtime.prepare(Session("ses_unknown"), AUTO)
    # An acp process may only have been given another data directory, so it cannot prove that a session is gone.
    if room.kind == "acp":
        assert (type(failure.value), "does not find it" in str(failure.value)) == (Problem, True)
    else:
        assert isinstance(failure.value, SessionGone)


async def test_a_session_is_resumed_by_its_id_alone_and_remembers(room):
    await room.run(Say("Noted."), text="the word is aardvark", system="The first rule.")
    first, first_prompt = room.session, room.prompt
    assert first.directory == str(room.project)

    room.runtime.release()
    room.session = Session(first.id)
    await room.run(Say("That one."), system="The second rule.")
    assert (room.session, room.prompt.id == first_prompt.id) == (first, False)
    request = room.model.requests[-1]
    assert (request.session_id, "aardvark" in conversation(request)) == (first.id, True)
    if room.kind == "serve2":  # it leaves the system text as it first was, and tells the model of each change
        assert "supersedes" in (update := request.messages[-2]["content"]) and "The second rule." in update
    else:
        assert ("The first rule." in request.system, "The second rule." in request.system) == (False, True)


async def test_a_prompt_is_lost_until_it_is_sent_and_runs_once_however_often_it_is(room):
    await room.prepare(gate := Gate(Say("Once.")))
    assert (await room.observe()).progress is Progress.LOST
    await room.send()
    await room.model.until(lambda: gate.reached)
    await room.send()
    assert (await room.observe()).progress is Progress.BUSY
    gate.open()
    await room.reaches(Progress.ENDED)
    await room.send()
    seen = await room.reaches(Progress.ENDED)
    assert (seen.text, seen.error, len(room.model.requests)) == ("Once.", None, 1)


async def test_the_last_words_are_the_text_and_all_that_was_done_is_activity(room):
    await room.start(Call("echo", {"word": "hi"}, text="Let me see."), Say("Done.", reasoning="Hmm."))
    await room.hears(Progressed)
    await room.hears(Hint)
    seen = await room.reaches(Progress.ENDED)
    assert (seen.text, seen.asks, seen.context_limit) == ("Done.", (), 200_000)
    assert (seen.effective.model, seen.effective.mode) == ("scripted/basic", "build")

    pushed = [news.activity for news in room.news if isinstance(news, Progressed) and news.prompt_id == room.prompt.id]
    latest = {activity.id: activity for activity in (*pushed, *seen.activity)}.values()
    (use,), (thought,), steps = ([a for a in latest if isinstance(a, kind)] for kind in (ToolUse, Thought, Step))
    assert use == ToolUse(use.id, use.call_id, "echo", {"word": "hi"}, is_ours=True, output="hi", step_id=steps[0].id)
    assert thought.text == "Hmm."
    usage = Usage(100, 10, cost_usd=pytest.approx(0.00012))
    assert [(step.usage, step.is_final) for step in steps] == [(usage, False), (usage, True)]


async def test_text_before_mere_bookkeeping_is_the_answer_and_one_cut_short_is_marked(room):
    def tick_off(text=None):
        return Call("todowrite", {"todos": [{"content": "a", "status": "completed", "priority": "low"}]}, text)

    await room.start(tick_off("The answer."), tick_off(), gate := Gate(Say("")))
    await room.model.until(lambda: gate.reached)
    await room.observe()  # the next reading starts further on
    gate.open()
    seen = await room.reaches(Progress.ENDED)
    assert (seen.text, seen.is_truncated) == ("The answer.", False)
    assert (await room.run(tick_off("A plan."), Call("echo", {"word": "hi"}, "Let me look."), Say(""))).text == ""
    seen = await room.run(Say("The first half", finish="length"), Say("The rest"))
    goes_on = room.kind == "serve2"
    assert (seen.text, seen.is_truncated) == ("The first half" + "\n\nThe rest" * goes_on, not goes_on)


async def test_a_silent_model_is_quiet_and_an_ask_or_a_running_tool_is_not(room):
    await room.start(bash("touch began; until [ -e done ]; do sleep 0.05; done"), Gate())
    (ask,) = await room.asks()
    assert (await room.observe()).quiet_s == 0
    await room.answer(PermissionAnswer(ask.id, "once"))
    assert (await room.sees(lambda seen: not seen.asks and (room.project / "began").exists())).quiet_s == 0
    (room.project / "done").touch()
    assert (await room.sees(lambda seen: seen.quiet_s > 0.2)).progress is Progress.BUSY


async def test_a_providers_refusal_ends_the_prompt_and_its_overload_is_retried(room):
    seen = await room.run(Fail(401, "Incorrect key sk-123"))
    assert (seen.text, seen.error.code, "sk-123" in str(seen.error)) == ("", "401", False)

    await room.start(Fail(429, "slow down", retry_after=3600))
    seen = await room.sees(lambda seen: seen.retry)
    assert (seen.progress, seen.retry.attempt, seen.retry.reason) == (Progress.BUSY, 1, "slow down")


async def test_a_command_waits_for_its_answer_and_the_model_hears_the_reason(room):
    await room.start(bash("touch approved"), bash("touch refused"), report)
    (ask,) = await room.asks()
    name = "shell" if room.kind == "serve2" else "bash"
    assert ask == Permission(ask.id, name, ("touch approved",), ("touch *",), "touch approved", topic="command")
    assert not (room.project / "approved").exists()
    for _ in range(2):  # the second time, it is no longer pending
        await room.answer(PermissionAnswer(ask.id, "once", "mind the gap"))

    (second,) = (await room.sees(lambda seen: seen.asks and seen.asks != (ask,))).asks
    await room.answer(PermissionAnswer(second.id, "reject", "not on a Friday"))
    assert "not on a Friday" in (await room.reaches(Progress.ENDED)).text
    assert "mind the gap" in room.model.requests[-1].user_text
    assert [(room.project / name).exists() for name in ("approved", "refused")] == [True, False]


async def test_commands_and_changed_files_are_pushed_and_can_be_read_later_a_subagents_too(room):
    delegate = task(room, bash("echo theirs"), write(room, "theirs.txt"), Say("Back."))
    await room.start(bash("echo no"), write(room, "no.txt"), bash("exit 1"), delegate, Say("Done."))
    read = []

    def needs_an_answer_or_ended(seen):
        read.extend(seen.activity)
        return seen.asks or seen.progress is Progress.ENDED

    while asks := (await room.sees(needs_an_answer_or_ended)).asks:
        is_refused = asks[0].patterns[0].endswith(("echo no", "no.txt"))
        await room.answer(PermissionAnswer(asks[0].id, *(("reject", "no") if is_refused else ("once",))))

    for activity in (read, [news.activity for news in room.news if isinstance(news, Progressed)]):
        uses = {use.id: use for use in activity if isinstance(use, ToolUse) and use.kind == "command"}
        assert [(use.command, use.was_declined, use.by_subagent) for use in uses.values()] == [
            ("echo no", True, False),
            ("exit 1", False, False),
            ("echo theirs", False, True),
        ]
        assert {news for news in activity if isinstance(news, FilesChanged)} == {FilesChanged(("theirs.txt",))}


async def test_a_rejection_without_a_reason_takes_the_other_asks_and_the_run_with_it(room):
    await room.start(Calls(bash("touch a"), bash("touch b")), Say("Never."))
    first, _ = await room.asks(2)
    await room.answer(PermissionAnswer(first.id, "reject"))
    seen = await room.reaches(Progress.DECLINED)
    assert (seen.asks, len(room.model.requests), list(room.project.glob("[ab]"))) == ((), 1, [])


async def test_a_question_gets_its_answer(room):
    await room.start(question("Which?", "red"), report)
    (ask,) = await room.asks()
    assert ask.queries == (Query("Which?", (Option("red", "about red"),)),)
    await room.answer(QuestionAnswer(ask.id, (("green",),)))
    assert '"Which?"="green"' in (await room.reaches(Progress.ENDED)).text


async def test_an_abort_interrupts_leaves_no_ask_and_the_next_prompt_runs(room):
    await room.start(bash("touch aborted"), Say("Never."))
    await room.asks()
    await room.runtime.abort(room.session)
    seen = await room.sees(lambda seen: seen.was_aborted)
    assert (seen.progress, seen.asks) == (Progress.INTERRUPTED, ())
    await room.start(Fail(429, "slow down", retry_after=60))  # OpenCode 1 stores no error for an abort in this wait
    await room.sees(lambda seen: seen.retry)
    await room.runtime.abort(room.session)
    await room.sees(lambda seen: seen.was_aborted)
    assert (await room.run(Say("Next."))).text == "Next."
    assert not (room.project / "aborted").exists()


async def test_steers_join_the_run_at_its_next_step_once_and_keep_its_system_text(room):
    await room.start(bash("true"), Say("Never."), system="The standing rule.")
    (ask,) = await room.asks()
    first = await room.steer("use the left one")
    second = await room.steer("and be quick", gate := Gate(Say("Steered.")))
    await room.runtime.steer(room.session, first)
    seen = await room.observe()
    assert (seen.asks, seen.joined_prompt_ids) == ((ask,), ())
    await room.answer(PermissionAnswer(ask.id, "once"))
    await room.model.until(lambda: gate.reached)
    await room.observe()
    gate.open()
    seen = await room.reaches(Progress.ENDED)
    assert (seen.text, seen.joined_prompt_ids) == ("Steered.", (first.id, second.id))
    _, request = room.model.requests
    assert (conversation(request).count("use the left one"), str(request.messages).count("The standing rule.")) == (
        1,
        1,
    )


async def test_steers_that_come_during_the_last_step_run_together_afterwards(room):
    await room.start(bash("true"), gate := Gate(Say("First.")))
    (ask,) = await room.asks()
    early_id = (await room.observe()).next_prompt_id  # a step can begin between choosing an id and using it
    await room.answer(PermissionAnswer(ask.id, "once"))
    await room.model.until(lambda: gate.reached)
    first = await room.steer("one more thing", prompt_id=early_id)
    second = await room.steer("and another", Say("Second."))
    await room.observe()
    gate.open()
    seen = await room.reaches(Progress.ENDED)
    assert (seen.text, seen.joined_prompt_ids) == ("First.", ())
    room.prompt = first
    seen = await room.reaches(Progress.ENDED)
    assert (seen.text, seen.joined_prompt_ids, len(room.model.requests)) == ("Second.", (second.id,), 3)


async def test_a_steer_that_a_rejection_strands_is_lost_and_runs_when_it_is_sent_as_a_prompt(room):
    await room.start(gate := Gate(bash("true")), Say("Never."))
    await room.model.until(lambda: gate.reached)
    steer = await room.steer("stranded words", Say("Rescued."))
    gate.open()
    (ask,) = await room.asks()
    await room.answer(PermissionAnswer(ask.id, "reject"))
    assert (await room.reaches(Progress.DECLINED)).joined_prompt_ids == ()
    room.prompt = steer
    if room.kind != "serve2":  # which runs it at once
        assert (await room.observe()).progress is Progress.LOST
        await room.runtime.prepare(room.session, AUTO)
        await room.send()
    assert (await room.reaches(Progress.ENDED)).text == "Rescued."
    assert (len(room.model.requests), conversation(room.model.requests[-1]).count("stranded words")) == (2, 1)


async def test_a_steer_that_an_abort_strands_is_read_with_the_next_prompt_and_one_never_sent_is_not(room):
    await room.start(bash("true"), Say("Never."))
    await room.asks()
    unsent_id = (await room.observe()).next_prompt_id
    steer = await room.steer("words left behind")
    while room.prompt.text.startswith("go"):
        await room.runtime.abort(room.session)
        with suppress(SessionBusy):  # a steer that is stored just after the abort begins a run
            await room.prepare(Say("Both."), text="next")
    steer_ids = (unsent_id, steer.id)
    assert (await room.runtime.observe(room.session, room.prompt.id, steer_ids)).joined_prompt_ids == ()
    await room.send()
    await room.reaches(Progress.ENDED)
    assert (await room.runtime.observe(room.session, room.prompt.id, steer_ids)).joined_prompt_ids == (steer.id,)
    assert conversation(room.model.requests[-1]).count("words left behind") == 1


async def test_undo_redo_and_compact_change_what_the_model_is_sent(room):
    async def remembers(words):
        await room.run(Say("Fine."))
        return words in conversation(room.model.requests[-1])

    perform = room.runtime.perform
    await room.run(Say("Taken back."))
    assert await perform(jobs.ReadDiff(room.session, room.prompt.id)) == []
    await perform(jobs.Undo(room.session, room.prompt.id))
    assert not await remembers("Taken back.")

    await room.run(Say("Put back."))
    await perform(jobs.Undo(room.session, room.prompt.id))
    await perform(jobs.Redo(room.session, room.prompt.id))
    assert await remembers("Put back.")

    usage = await perform(jobs.Compact(room.session, "scripted/basic"))
    assert (usage.input_tokens, usage.output_tokens, await remembers("Scripted summary")) == (100, 10, True)


async def test_a_prompt_after_a_compaction_that_failed_reaches_the_model_whole_and_once(room, monkeypatch):
    await room.run(Say("Before."))
    with monkeypatch.context() as patch:
        patch.setattr(room.model, "_choose", AsyncMock(return_value=Fail(400, "No summary today")))
        for _ in range(2):
            with pytest.raises(Problem, match="No summary today"):
                await room.runtime.perform(jobs.Compact(room.session, "scripted/basic"))
    await room.start(Say("Whole."), text="every word of this")
    seen = await room.sees(lambda seen: seen.progress not in (Progress.LOST, Progress.BUSY) and seen.activity)
    said = conversation(room.model.requests[-1])
    assert (seen.text, said.count("every word of this"), "Before." in said) == ("Whole.", 1, True)


async def test_a_job_of_an_unknown_kind_is_unsupported(room):
    @dataclass(frozen=True)
    class Levitate(jobs.Job):
        pass

    with pytest.raises(Unsupported):
        await room.runtime.perform(Levitate(room.session))


@pytest.mark.parametrize(
    ("choices", "setting"),
    [
        (Choices("scripted/x"), "model"),
        (Choices("scripted/smart", "max"), "variant"),
        (Choices(mode="general"), "mode"),
    ],
)
async def test_an_unknown_choice_is_refused_by_name(room, choices, setting):
    with pytest.raises(UnknownChoice) as by_job:
        await room.runtime.perform(jobs.Choose(room.session, choices))
    with pytest.raises(UnknownChoice) as by_turn:
        await room.prepare(choices=choices)
    assert by_job.value.setting == by_turn.value.setting == setting


async def test_the_catalog_lists_what_can_be_chosen_and_a_choice_reaches_the_model(room):
    catalog = await room.runtime.perform(jobs.ReadCatalog(room.session))
    models = dict(catalog.models)
    if room.kind == "serve2":  # it gives every model some variants
        models["scripted/basic"] = replace(models["scripted/basic"], variants=())
    assert (models, catalog.modes) == (MODELS, ("build", "plan"))
    choices = Choices("scripted/smart", "high", "plan")
    assert (await room.run(Say("Planned."), choices=choices)).effective == choices
    request = room.model.requests[-1]
    assert (request.model, request.body["reasoning_effort"]) == ("smart", "high")


async def test_a_change_in_the_asks_is_hinted_even_with_no_events(room, monkeypatch):
    monkeypatch.setattr("band_opencode.opencode.v1.waiting.CHECK_EVERY_S", 0.1)
    monkeypatch.setattr("band_opencode.opencode.v1.prompt_watcher.PromptWatcher1._on_event", lambda *_: None)
    await room.start(bash("true"), Gate(Say("done")))
    seen = await room.sees(lambda seen: seen.asks)
    assert seen.is_watched == (room.kind in ("serve", "acp"))
    room.news.clear()
    await room.answer(PermissionAnswer(seen.asks[0].id, "once"))
    if seen.is_watched:
        await room.hears(Hint)


async def test_a_shell_ask_is_shown_only_with_the_directory_that_it_would_run_in(room, monkeypatch):
    (folder := room.project / "sub").mkdir(exist_ok=True)
    await room.start(Call("bash", {"command": "true", "description": "a command", "workdir": str(folder)}))
    (ask,) = await room.asks()
    assert ask.place == str(folder)
    if room.kind == "fake":  # it stores a call together with its ask
        return

    async def not_stored_yet(*_):
        return None, ""

    for version in ("v1", "v2"):
        monkeypatch.setattr(f"band_opencode.opencode.{version}.asks.SessionTree._tool_call_of", not_stored_yet)
    assert (await room.observe()).asks == ()
