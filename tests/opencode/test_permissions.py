from itertools import product
from types import SimpleNamespace

import pytest

from band_opencode.core.asks.grants import matches
from band_opencode.opencode.permissions import BLANKET, rule
from band_opencode.opencode.process.plugin import FOR_SUBAGENTS
from band_opencode.opencode.v1.permissions import names_subagent, session_rules

TOOLS = SimpleNamespace(name="band_aaaaaaaa", namespaces=("band", "team"))
PLAN = [BLANKET, rule("task", "general", "deny"), rule("edit", "*", "deny"), rule("edit", "plans/*", "allow")]


def opencode_decides(rules, permission, subject):
    return [r["action"] for r in rules if matches(permission, r["permission"]) and matches(subject, r["pattern"])][-1]


def in_a_room(agent_rules, permission, subject="anything", must_ask=True):
    return opencode_decides([*agent_rules, *session_rules(TOOLS, agent_rules, must_ask)], permission, subject)


@pytest.mark.parametrize("must_ask", [True, False])
def test_a_session_gets_its_own_band_tools_and_no_others(must_ask):
    rules = [BLANKET, rule("band_*", "*", "deny")]
    tools = ("band_aaaaaaaa_send", "band_bbbbbbbb_send", "team_cccccccc_send", "github_search")
    assert [in_a_room(rules, tool, "*", must_ask) for tool in tools] == ["allow", "deny", "deny", "allow"]


@pytest.mark.parametrize("rules", [[BLANKET], [BLANKET, BLANKET]])
def test_where_everything_is_allowed_commands_edits_and_subagents_ask(rules):
    permissions = ("bash", "edit", "task", "read")
    assert [in_a_room(rules, name) for name in permissions] == ["ask", "ask", "ask", "allow"]
    assert [in_a_room(rules, name, must_ask=False) for name in permissions] == ["allow", "allow", "ask", "allow"]


@pytest.mark.parametrize("must_ask", [True, False])
def test_whatever_the_operators_rules_decide_stays_decided(must_ask):
    choices = [rule(*r) for r in product(("bash", "*"), ("*", "git *", "git push *"), ("allow", "ask", "deny"))]
    choices.remove(BLANKET)
    otherwise = rule("*", "*", "ask" if must_ask else "allow")
    for own, command in product(product(choices, repeat=2), ("ls", "git log", "git push")):
        expected = opencode_decides([otherwise, *own], "bash", command)
        assert in_a_room([BLANKET, *own], "bash", command, must_ask) == expected, (own, command)


@pytest.mark.parametrize("must_ask", [True, False])
@pytest.mark.parametrize("rules", [PLAN, [*PLAN, BLANKET]])
def test_plans_bans_hold_even_under_a_blanket_allow(rules, must_ask):
    cases = [("edit", "a.py"), ("edit", "plans/a.md"), ("task", "general"), ("task", "explore")]
    assert [in_a_room(rules, *case, must_ask) for case in cases] == ["deny", "allow", "deny", "ask"]


@pytest.mark.parametrize(
    "own",
    [
        [rule("bash", "*", "deny"), rule("bash", "git *", "allow")],
        [rule("bash", "rm *", "deny"), rule("bash", "*", "allow")],
    ],
)
def test_subagents_inherit_no_deny_that_would_undo_an_allow(own):
    assert not [r for r in session_rules(TOOLS, [BLANKET, *own], True) if r["permission"] == "bash"]


def test_subagents_must_ask_wherever_the_room_does():
    def passed_on(*own, must_ask=True):
        rules = session_rules(TOOLS, [BLANKET, *own], must_ask)
        return [r["pattern"] for r in rules if r["permission"] == FOR_SUBAGENTS]

    assert passed_on() == passed_on(rule("bash", "*", "ask")) == ["bash", "edit", "task"]
    assert passed_on(rule("bash", "*", "allow")) == ["edit", "task"]
    assert passed_on(must_ask=False) == ["task"]


def test_only_the_operators_own_rule_names_a_subagent():
    rules = [BLANKET, rule("task", "review*", "allow"), rule("task", "reviewer-2", "ask"), BLANKET]
    assert [names_subagent(rules, name) for name in ("general", "reviewer", "reviewer-2")] == [None, "allow", "ask"]
