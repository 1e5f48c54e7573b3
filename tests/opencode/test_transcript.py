"""How a prompt went, read from messages that the real OpenCode stored. transcripts/record.py says how each came about.

A test that edits or joins recordings does so for a state that is brief, or that the scripted model cannot bring about.
"""

import json
import re
from pathlib import Path

import pytest

from band_opencode.core.model.choices import Choices
from band_opencode.core.model.observations import FilesChanged, Progress, Step, Thought, ToolUse
from band_opencode.core.model.usage import Usage
from band_opencode.opencode.v1 import transcript
from band_opencode.opencode.v1.activity import finished_step, part_activities, part_activity, stored_activities

RECORDING = (Path(__file__).parent / "transcripts" / "messages.json").read_text("utf-8")
SERVER = re.search(r'"tool":"(\w+)_band_get_participants"', RECORDING)[1]
DIRECTORY = "/srv/example/project"

ENDINGS = {
    "plain_answer": (Progress.ENDED, "    indented\nand plain"),
    "reasoning": (Progress.ENDED, "Four."),
    "tool_steps": (Progress.ENDED, "Done."),
    "band_tool": (Progress.ENDED, "Four of us."),
    "length": (Progress.ENDED, "The first half"),
    "subagents": (Progress.ENDED, "Both are back."),
    "reject_with_feedback": (Progress.ENDED, "I went without."),
    "compaction_between_steps": (Progress.ENDED, "The real answer."),
    "compaction_after_answer": (Progress.ENDED, "The real answer.\n\nNothing is left to do."),
    "compaction_on_request": (Progress.ENDED, "The real answer."),
    "another_prompt_after_ours": (Progress.ENDED, "Ours."),
    "bare_reject": (Progress.DECLINED, ""),
    "rejected_doom_loop": (Progress.DECLINED, ""),
    "dismissed_question": (Progress.DECLINED, ""),
    "aborted_mid_answer": (Progress.INTERRUPTED, ""),
    "aborted_mid_tool": (Progress.INTERRUPTED, ""),
    "killed_mid_tool": (Progress.INTERRUPTED, ""),
    "never_run": (Progress.LOST, ""),
}
FAILURES = {
    "provider_error": ("provider failed: No such parameter", "400"),
    "content_filter": ("content filter blocked", None),
}


def recorded(case):
    messages = json.loads(RECORDING)[case]
    for message in messages:  # the recording leaves out what each part repeats
        message["parts"] = [part | {"messageID": message["info"]["id"]} for part in message["parts"]]
    return messages


def part(message, type):
    return next(part for part in message["parts"] if part["type"] == type)


def ids(messages):
    return [message["info"]["id"] for message in messages]


def ending(messages):
    seen = transcript.conclude(transcript.ours(messages))
    return seen.progress, seen.text, seen.error and str(seen.error)


def activity(case, kind):
    return [entry for entry in stored_activities(recorded(case), SERVER, DIRECTORY) if isinstance(entry, kind)]


# How a prompt ended


@pytest.mark.parametrize("case", ENDINGS)
def test_how_a_prompt_ended(case):
    assert ending(recorded(case)) == (*ENDINGS[case], None)


@pytest.mark.parametrize("case", FAILURES)
def test_a_failure_ends_with_its_cause_and_without_text(case):
    words, code = FAILURES[case]
    seen = transcript.conclude(recorded(case))
    assert (seen.progress, seen.text, seen.error.code) == (Progress.ENDED, "", code)
    assert words in str(seen.error)


def test_a_prompt_that_was_never_stored_is_lost():
    assert ending([]) == (Progress.LOST, "", None)


@pytest.mark.parametrize("case", ["tool_steps", "subagents", "compaction_between_steps"])
def test_a_run_that_stops_after_any_step_but_the_last_was_interrupted(case):
    messages = recorded(case)
    assert {ending(messages[:count]) for count in range(2, len(messages))} == {(Progress.INTERRUPTED, "", None)}


@pytest.mark.parametrize("case", ["plain_answer", "bare_reject"])
def test_a_last_step_that_is_incomplete_or_aborted_was_interrupted(case):
    incomplete, aborted = recorded(case), recorded(case)
    del incomplete[-1]["info"]["time"]["completed"]
    aborted[-1]["info"]["error"] = recorded("aborted_mid_answer")[-1]["info"]["error"]
    assert ending(incomplete) == ending(aborted) == (Progress.INTERRUPTED, "", None)


def test_only_a_rejection_in_the_last_step_declines_the_run():
    messages = recorded("bare_reject") + recorded("tool_steps")[1:2]
    assert ending(messages) == (Progress.INTERRUPTED, "", None)


@pytest.mark.parametrize("finish", [None, "tool-calls"])
def test_text_is_no_answer_unless_the_model_finished_with_it(finish):
    messages = recorded("plain_answer")
    messages[-1]["info"]["finish"] = finish
    assert ending(messages) == (Progress.INTERRUPTED, "", None)


def test_a_step_that_calls_a_tool_is_no_answer_unless_the_provider_ran_the_tool():
    messages = recorded("tool_steps")[:2]
    messages[-1]["info"]["finish"] = "stop"
    assert ending(messages) == (Progress.INTERRUPTED, "", None)
    part(messages[-1], "tool")["metadata"] = {"providerExecuted": True}
    assert ending(messages) == (Progress.ENDED, "Let me look.", None)


@pytest.mark.parametrize("flag", ["synthetic", "ignored"])
def test_text_that_opencode_marks_is_left_out_of_the_answer(flag):
    messages = recorded("compaction_after_answer")
    part(messages[-1], "text")[flag] = True
    assert ending(messages) == (Progress.ENDED, "The real answer.", None)


def test_a_compaction_that_fails_ends_the_prompt_with_its_error():
    messages = recorded("compaction_between_steps")[:4]
    messages[-1]["info"]["error"] = recorded("provider_error")[-1]["info"]["error"]
    assert ending(messages) == ending(recorded("provider_error"))


# Which messages are ours, and which need reading again


def test_somebody_elses_prompt_after_our_answer_is_left_out():
    messages = recorded("another_prompt_after_ours")
    assert transcript.ours(messages) == messages[:3]


def followed_by_another(case):
    theirs = recorded("plain_answer")
    for number, message in enumerate(theirs):
        message["info"]["id"] = f"msg_z{number}"
        message["info"]["time"]["created"] += 3_600_000
    return recorded(case) + theirs


@pytest.mark.parametrize("case", [case for case in (*ENDINGS, *FAILURES) if case != "another_prompt_after_ours"])
def test_however_ours_ended_a_later_prompt_is_foreign_and_its_answer_is_not_ours(case):
    messages = followed_by_another(case)
    assert transcript.ours(messages) == recorded(case)
    assert list(transcript.foreign_prompts(messages, ids(messages)[0])) == [("msg_z0", "[script 1]")]


def test_a_prompt_that_is_labelled_empty_or_unanswered_is_not_foreign():
    labelled, empty, unanswered = (followed_by_another("tool_steps") for _ in range(3))
    labelled[-2]["parts"][0]["text"] = "[band-opencode msg_1]"
    empty[-2]["parts"] = []
    for messages in (labelled, empty, unanswered[:-1]):
        assert not list(transcript.foreign_prompts(messages, ids(messages)[0]))


@pytest.mark.parametrize(("case", "count"), [("plain_answer", 1), ("tool_steps", 2), ("reject_with_feedback", 2)])
def test_a_prompt_that_joins_a_run_is_not_foreign(case, count):
    messages, joining = recorded(case), followed_by_another(case)[-2]
    joining["info"]["time"] = messages[0]["info"]["time"]
    messages.insert(count, joining)
    assert not list(transcript.foreign_prompts(messages, ids(messages)[0]))
    assert transcript.ours(messages) == messages


def test_a_prompt_that_joins_our_run_between_steps_does_not_cut_off_the_answer():
    prompt, step, answer, their_prompt, _ = recorded("another_prompt_after_ours")
    assert ending([prompt, step, their_prompt, answer]) == (Progress.ENDED, "Ours.", None)


@pytest.mark.parametrize("case", ["compaction_between_steps", "compaction_after_answer"])
def test_the_prompts_that_compaction_adds_are_ours(case):
    assert transcript.ours(recorded(case)) == recorded(case)


@pytest.mark.parametrize(
    ("case", "position"),
    [
        ("never_run", None),
        ("plain_answer", None),
        ("compaction_after_answer", None),
        ("tool_steps", 2),
        ("killed_mid_tool", 1),
        ("compaction_between_steps", 1),
    ],
)
def test_the_last_finished_step_is_complete_and_comes_before_any_answer(case, position):
    messages = recorded(case)
    assert transcript.last_finished_step(messages) == (position and ids(messages)[position])


def test_steps_that_follow_an_answer_do_not_move_the_reading_past_it():
    messages = recorded("compaction_after_answer")[:-1] + recorded("tool_steps")[1:]
    assert transcript.last_finished_step(messages) is None


@pytest.mark.parametrize("case", [*ENDINGS, *FAILURES])
def test_reading_on_from_the_last_finished_step_at_any_moment_gives_the_same_ending(case):
    messages = recorded(case)
    for count in range(1, len(messages) + 1):
        start = transcript.last_finished_step(transcript.ours(messages[:count])) or ids(messages)[0]
        assert ending(messages[ids(messages).index(start) :]) == ending(messages)


# What the model did


def test_tools_and_steps_come_in_order_with_their_results():
    messages = recorded("tool_steps")
    echo, read = part(messages[1], "tool"), part(messages[2], "tool")
    not_found = "File not found: /srv/example/project/missing.txt"
    usage = Usage(100, 10, cost_usd=0.00012)
    assert list(stored_activities(messages, SERVER, DIRECTORY)) == [
        ToolUse(
            echo["id"],
            echo["callID"],
            "bash",
            {"command": "echo hi", "description": "a command"},
            False,
            "hi\n",
            False,
            "command",
            ids(messages)[1],
            command="echo hi",
        ),
        Step(ids(messages)[1], usage),
        ToolUse(
            read["id"],
            read["callID"],
            "read",
            {"filePath": "missing.txt"},
            False,
            not_found,
            True,
            "other",
            ids(messages)[2],
        ),
        Step(ids(messages)[2], usage),
        Step(ids(messages)[3], usage, is_final=True),
    ]


@pytest.mark.parametrize(
    ("case", "was_declined"), [("bare_reject", True), ("reject_with_feedback", True), ("aborted_mid_tool", False)]
)
def test_a_call_that_was_rejected_never_ran_and_one_that_was_aborted_did(case, was_declined):
    assert activity(case, ToolUse)[-1].was_declined is was_declined


def test_changed_files_are_relative_to_the_directory_unless_they_are_outside_it():
    patch = {"type": "patch", "files": [f"{DIRECTORY}/src/a.py", "./b.py", "../c.py", f"{DIRECTORY}-2/d.py"]}
    paths = ("src/a.py", "b.py", "/srv/example/c.py", f"{DIRECTORY}-2/d.py")
    assert list(part_activities(patch, SERVER, DIRECTORY)) == [FilesChanged(paths)]


def test_a_file_that_apply_patch_moves_has_changed_under_both_names():
    call = part(recorded("tool_steps")[1], "tool") | {"tool": "apply_patch"}
    call["state"]["metadata"] = {"files": [{"filePath": f"{DIRECTORY}/old", "movePath": f"{DIRECTORY}/new"}]}
    assert list(part_activities(call, SERVER, DIRECTORY))[1:] == [FilesChanged(("old", "new"))]


def test_a_subagents_tools_and_steps_are_marked_and_its_thoughts_are_left_out():
    done = list(stored_activities([], SERVER, DIRECTORY, recorded("tool_steps") + recorded("reasoning")))
    assert {(type(entry), entry.by_subagent) for entry in done} == {(ToolUse, True), (Step, True)}


def test_only_our_own_servers_tools_go_by_their_bare_names():
    call = part(recorded("band_tool")[1], "tool")
    ours, foreign = part_activity(call, SERVER), part_activity(call, "another")
    assert (ours.name, ours.is_ours) == ("band_get_participants", True)
    assert (foreign.name, foreign.is_ours) == (call["tool"], False)
    assert not part_activity(call, SERVER, by_subagent=True).is_ours


def test_a_running_tool_has_no_output_and_its_step_is_not_counted_yet():
    assert [(use.output, use.failed) for use in activity("killed_mid_tool", ToolUse)][1:] == [(None, False)]
    assert [step.id for step in activity("killed_mid_tool", Step)] == ids(recorded("killed_mid_tool"))[1:2]


def test_a_tool_whose_arguments_are_still_arriving_is_not_reported():
    call = part(recorded("tool_steps")[1], "tool") | {"state": {"status": "pending", "input": {}, "raw": ""}}
    assert part_activity(call, SERVER) is None


def test_reasoning_is_a_thought_once_it_has_ended_and_says_something():
    reasoning = part(recorded("reasoning")[1], "reasoning")
    assert activity("reasoning", Thought) == [Thought(reasoning["id"], "Two and two.")]
    assert part_activity(reasoning | {"time": {"start": 1}}, SERVER) is None
    assert part_activity(reasoning | {"text": ""}, SERVER) is None


def test_a_summary_is_paid_for_but_is_not_final_and_is_not_narrated():
    steps = activity("compaction_between_steps", Step)
    assert [(step.usage.input_tokens, step.is_final) for step in steps] == [
        (199_000, False),
        (199_000, False),
        (100, True),
    ]
    summary = recorded("compaction_between_steps")[3]
    summary["parts"].append(part(recorded("reasoning")[1], "reasoning"))
    assert list(stored_activities([summary], SERVER, DIRECTORY)) == [steps[1]]


def test_a_step_counts_reasoning_as_output_and_keeps_the_cache_apart():
    prompt, answer = (message["info"] for message in recorded("reasoning"))
    answer["tokens"] |= {"reasoning": 7, "cache": {"read": 30, "write": 4}}
    usage = Usage(input_tokens=100, output_tokens=17, cache_read_tokens=30, cache_write_tokens=4, cost_usd=0.00075)
    assert finished_step(answer, by_subagent=True) == Step(answer["id"], usage, is_final=True, by_subagent=True)
    assert finished_step(prompt) is None


def test_subagent_sessions_are_those_that_the_task_tool_started():
    messages = recorded("subagents")
    reported = {re.match(r'<task id="(\w+)"', use.output)[1] for use in activity("subagents", ToolUse)[:2]}
    part(messages[2], "tool")["state"]["metadata"]["sessionId"] = "ses_of_another_tool"
    assert len(reported) == 2
    assert transcript.subagent_sessions(messages) == reported

    del part(messages[1], "tool")["state"]["metadata"]  # as before the subagent has a session
    assert transcript.subagent_sessions(messages) < reported


@pytest.mark.parametrize(
    ("case", "choices"),
    [
        ("never_run", Choices()),
        ("reasoning", Choices("scripted/smart", "high", "plan")),
        ("another_prompt_after_ours", Choices("scripted/basic", None, "plan")),
        ("compaction_on_request", Choices("scripted/basic", None, "build")),
    ],
)
def test_the_effective_choices_are_those_of_the_newest_step_that_is_no_summary(case, choices):
    assert transcript.effective(recorded(case)) == choices


@pytest.mark.parametrize("case", ["plain_answer", "length"])
def test_a_step_that_ends_the_run_is_final_so_that_the_budget_does_not_discard_its_answer(case):
    steps = filter(None, (finished_step(message["info"]) for message in recorded(case)))
    assert [step.is_final for step in steps] == [True]
