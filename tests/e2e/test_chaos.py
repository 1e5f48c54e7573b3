"""A short chaos run, and proof that its check can fail."""

import time
from collections import Counter

import pytest

from band_opencode.standins.band.world import World
from benchmarks.chaos import forge, shipping
from benchmarks.chaos.run import Plan, run
from benchmarks.chaos.verdict import Lane, judge

CUT_TWICE = "OpenCode was cut off twice in this turn."


@pytest.mark.opencode
async def test_a_short_chaos_run_keeps_the_promise(tmp_path):
    plan = Plan("serve", rooms=3, messages=15, faults=4, time_limit_s=150)
    verdict = await run(plan, tmp_path, print)
    assert verdict.is_clean, str(verdict)
    assert verdict.replied == plan.messages + plan.quick_turns


@pytest.mark.opencode
async def test_no_push_is_lost_when_opencode_is_killed_at_any_step(tmp_path):
    counts = await shipping.run_all(tmp_path, [shipping.kill_opencode], print)
    assert [counts[name] for name in ("ships", "lost", "doubled", "misreported")] == [7, 0, 0, 0]


@pytest.mark.parametrize(
    ("result", "findings"),
    [
        ((1, 1, ["replied"], "Pushed `b`"), []),
        ((0, 0, ["failed"], "Refused.", True), []),
        ((1, 0, ["failed"], f"Pushed `b`. {shipping.SAYS_INTERRUPTED}"), []),
        ((0, 0, ["failed"], "It broke."), ["lost"]),
        ((1, 1, [], "Pushed `b`"), ["lost"]),
        ((2, 1, ["replied"], "Pushed `b`"), ["doubled"]),
        ((1, 2, ["replied"], "Pushed `b`"), ["doubled"]),
        ((0, 0, ["replied"], "Refused.", True), ["misreported"]),
        ((1, 1, ["failed"], "Pushed `b`"), ["misreported"]),
        ((1, 1, ["replied"], "Nothing to ship."), ["misreported"]),
    ],
)
def test_the_check_of_shipping_finds_each_way_to_go_wrong(result, findings):
    assert shipping.Result(*result).findings() == findings


@pytest.mark.parametrize(("times", "kinds"), [(0, ["lost"]), (1, []), (2, ["doubled"])])
def test_the_check_of_pull_requests_wants_each_thing_once(times, kinds):
    for thing in forge.THINGS:
        seen = Counter(forge.THINGS)
        seen[thing] = times
        assert forge.findings(seen) == [(kind, thing) for kind in kinds]


@pytest.mark.parametrize(
    ("posts", "effects", "cuts", "settled", "findings"),
    [
        (["done:a", "done:b"], "a b", 0, "ab", {}),
        ([CUT_TWICE, "done:b"], "b", 2, "ab", {}),
        (["done:b"], "a b", 0, "ab", {"lost": 1}),
        (["done:a", "done:b"], "b", 0, "ab", {"lost": 1}),
        ([CUT_TWICE, "done:b"], "b", 1, "ab", {"lost": 1}),
        (["It broke.", "done:b"], "a b", 2, "ab", {"lost": 1}),
        (["done:a", "done:a", "done:b"], "a b", 0, "ab", {"doubled": 1}),
        (["done:a", "done:b"], "a a b", 0, "ab", {"doubled": 1}),
        (["done:a", "done:b", CUT_TWICE], "a b", 2, "ab", {"doubled": 1}),
        (["done:b", "done:a"], "a b", 0, "ab", {"out-of-order": 1}),
        (["done:a", "done:b"], "b a", 0, "ab", {"out-of-order": 1}),
        (["done:a", "done:b"], "a b", 0, "a", {"stuck": 1}),
    ],
)
def test_the_check_finds_each_way_to_break_the_promise(tmp_path, posts, effects, cuts, settled, findings):
    band = World(push=lambda *_: None)
    owner = band.add_user("Olive")
    agent = band.add_agent("Coder", owner)
    lane = Lane(band.add_room(owner, agent), agent, tmp_path / "room.log")
    messages = {name: band.say(lane.room, owner, name, [agent]) for name in "ab"}
    lane.jobs = {name: message.at for name, message in messages.items()}
    cut_at = [time.monotonic()] * cuts
    lane.log.write_text(effects)
    for text in posts:
        if text.startswith("done"):
            band.say(lane.room, agent, text, [owner])
        else:
            band.add_event(lane.room, agent, "error", text)
    for name in settled:
        messages[name].deliveries[agent.id].status = "processed"

    verdict = judge([lane], cut_at)
    assert {kind: len(found) for kind, found in verdict.findings.items() if found} == findings
    assert verdict.is_clean == (not findings)


def test_a_quick_turn_needs_no_command_but_does_need_its_reply(tmp_path):
    band = World(push=lambda *_: None)
    owner = band.add_user("Olive")
    agent = band.add_agent("Coder", owner)
    lane = Lane(band.add_room(owner, agent), agent, tmp_path / "room.log", jobs={"a": 0, "b": 0}, quick={"a", "b"})
    lane.log.touch()
    band.say(lane.room, agent, "done:a", [owner])
    band.add_event(lane.room, agent, "error", "The model ended its turn without a reply.")
    verdict = judge([lane], cuts=[])
    assert (verdict.replied, len(verdict.lost)) == (1, 1)
