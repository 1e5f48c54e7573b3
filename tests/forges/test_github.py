"""What is particular to GitHub.

The contract runs here again, because this file's `site` holds every exchange against githubkit, a client that is
generated from GitHub's OpenAPI description.
"""

import re
from datetime import datetime
from functools import cache
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import httpx
import pytest
from pydantic import BaseModel, TypeAdapter

from band_opencode.core.model.forge import CiCheck
from band_opencode.forges.api import Api, ForgeDown, ForgeRefused
from band_opencode.forges.github import GitHub, api_url
from tests.forges.test_contract import *  # noqa: F403
from tests.forges.test_contract import BRANCH
from tests.support.forges.github import Exchange, stamp
from tests.support.forges.site import AGENT, LABEL, OUTSIDER, WRITER

GROUPS = ("actions", "checks", "git", "issues", "pulls", "repos", "users")
BLANKS = {str: "", int: 0, bool: False, datetime: stamp(0), list: []}


class Vendor:
    """Takes the place of githubkit's transport, so that each of its methods returns what it expects."""

    config = SimpleNamespace(rest_api_validate_body=True)

    def __init__(self):
        from githubkit_schemas.v2022_11_28.rest import RestNamespace  # here, to keep it out of collecting

        self.operations, rest = [], RestNamespace(self)
        for group in (getattr(rest, name) for name in GROUPS):
            for method in (getattr(group, name) for name in dir(group) if not name.startswith(("_", "async_"))):
                verb, path = re.search(r"^\s*([A-Z]+) (/\S*)$", method.__doc__, re.MULTILINE).groups()
                pattern = re.sub(r"{(\w+)}", r"(?P<\1>[^/]+)", path.replace("{ref}", "(?P<ref>.+)"))
                self.operations.append((verb, re.compile(f"/api/v3{pattern}"), method))
        self.operations.sort(key=lambda operation: -operation[1].pattern.count("/"))  # a ref may hold slashes

    def request(self, method, url, response_model=None, json=None, **_):
        return response_model, json

    def check(self, exchange):
        """An unknown path, parameter or field raises, and so does a value of the wrong type."""
        method, in_path = next(
            (method, found.groupdict())
            for verb, pattern, method in self.operations
            if verb == exchange.method and (found := pattern.fullmatch(exchange.path))
        )
        for name, value in exchange.query.items():
            choices = re.findall(r"['\"](\w+)['\"]", method.__annotations__[name])
            assert not choices or value in choices
        try:
            body = {} if exchange.body is None else {"data": exchange.body}
            model, sent = method(**in_path, **exchange.query, **body)
        except ValueError:
            assert exchange.status >= 400, "The stand-in took a body that GitHub refuses."
            return
        assert (exchange.body or {}).items() <= (sent or {}).items()
        if exchange.status < 300:
            TypeAdapter(model).validate_python(completed(model, exchange.answer))


vendor = cache(Vendor)


def completed(kind, value=...):
    """`value`, with a blank for each required field that it leaves out."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return completed(parts[0], value)
    if origin in (Union, UnionType):
        for part in sorted(parts, key=lambda part: part is not type(None)):
            try:
                return completed(part, value)
            except (AssertionError, KeyError):
                continue
        raise AssertionError(f"{value} is no {kind}")
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        assert value is ... or isinstance(value, dict)
        fields = {field.alias or name: field for name, field in kind.model_fields.items()}
        given = {name: ... for name, field in fields.items() if field.is_required()} | ({} if value is ... else value)
        return {name: completed(fields[name].annotation, each) for name, each in given.items()}
    if value is ...:
        return parts[0] if origin is Literal else BLANKS.get(origin or kind)
    if origin is list:
        assert isinstance(value, list)
        return [completed(parts[0], each) for each in value]
    assert value in parts if origin is Literal else kind is Any or type(value) is (str if kind is datetime else kind)
    return value


@pytest.fixture
def site(github_site):
    yield github_site
    for exchange in github_site.exchanges:
        if exchange.path != "/api/graphql":  # which the description does not cover
            vendor().check(exchange)


@pytest.mark.parametrize(
    ("method", "path", "query", "body", "answer"),
    [
        ("GET", "/pulls/1/remarks", {}, None, []),
        ("GET", "/pulls", {"limit": "5"}, None, []),
        ("GET", "/pulls", {"sort": "recentupdate"}, None, []),
        ("GET", "/pulls/1", {}, None, {"state": "merged"}),
        ("GET", "/pulls/1", {}, None, {"head": {"commit": "abc"}}),
        ("GET", "/pulls/1", {}, None, {"number": "1"}),
        ("POST", "/pulls", {}, {"head": "a"}, {}),
    ],
)
def test_the_description_refuses_what_is_not_githubs(method, path, query, body, answer):
    with pytest.raises((AssertionError, KeyError, StopIteration)):
        vendor().check(Exchange(method, f"/api/v3/repos/a/b{path}", query, body, 200, answer))


def test_each_kind_of_host_has_its_api():
    assert api_url("https://github.com") == "https://api.github.com"
    assert api_url("https://acme.ghe.com") == "https://api.acme.ghe.com"
    assert api_url("https://notgithub.com:8443") == "https://notgithub.com:8443/api/v3"


async def test_only_people_with_a_writing_role_can_write(site, repository):
    site.roles |= {"mia": "maintain", "tom": "triage", "ci[bot]": "write"}
    assert [await repository.can_write(login) for login in ("mia", "tom", "ci[bot]")] == [True, False, False]


async def test_lacking_rights_are_named_for_the_kind_of_token(site, repository):
    site.scopes = "gist"
    assert await repository.lacking_rights() == ["open pull requests or comment (the scope `repo`)"]
    site.scopes, site.withheld, site.roles[AGENT] = None, {"pull_requests", "checks", "actions"}, "triage"
    assert await repository.lacking_rights() == [
        "write to the repository",
        "open pull requests or comment (Pull requests: write)",
        "read check runs (in a private repository that takes a classic token)",
        "read the logs of jobs (Actions: read)",
    ]
    assert site.threads == {}


@pytest.mark.parametrize(("branch", "body"), [("missing", ""), ("main", ""), (BRANCH, "x" * 65_537)], ids=range(3))
async def test_a_pull_request_needs_commits_and_a_body_that_fits(site, repository, branch, body):
    site.push(BRANCH, {"notes.txt": "two\n"})
    with pytest.raises(ForgeRefused, match="422"):
        await repository.open_pull_request(branch, "main", "Fix it", body)


async def test_forks_and_labelled_pull_requests_do_not_count(site, repository, pull):
    for fork in ("oscar/project", "team/copy"):
        site.forks[site.add_thread(OUTSIDER, "Mine", "", BRANCH, "main").number] = fork
    assert [each.number for each in await repository.pull_requests_from(BRANCH)] == [pull.number]
    await site.label(pull.number)
    assert await repository.labelled_issues(LABEL) == []


async def test_a_merge_that_is_not_worked_out_is_no_conflict(site, repository, pull):
    site.push("main", {"notes.txt": "other\n"})
    assert [(await repository.pull_request(pull.number)).has_conflict for _ in range(2)] == [None, True]


async def test_check_runs_and_statuses_both_count(site, repository):
    commit = site.tip("main")
    conclusions = {"skipped": "passed", "neutral": "passed", "timed_out": "failed"}
    conclusions |= {"cancelled": "cancelled", "action_required": "pending"}
    for conclusion in conclusions:
        await site.set_check(commit, conclusion, conclusion)
    site.statuses += [(commit, "a", "failure"), (commit, "a", "success"), (commit, "b", "error")]
    states = {check.name: check.state for check in await repository.checks(commit)}
    assert states == conclusions | {"a": "passed", "b": "failed"}


async def test_a_job_of_the_same_name_that_ran_alongside_hides_no_failure(site, repository):
    for state, times in (("failed", (10, 30)), ("passed", (11, 40))):
        await site.set_check(site.tip("main"), "test", state)
        site.run_times[site.runs[-1].id] = times
    assert [check.state for check in await repository.checks(site.tip("main"))] == ["failed"]


async def test_a_log_ends_at_its_error_and_its_host_gets_no_token(site, repository):
    await site.set_check(site.tip("main"), "test", "failed", "one\ntwo")
    (check,) = await repository.checks(site.tip("main"))
    assert await repository.log(check) == "one\ntwo\n##[error]Process completed with exit code 1."
    (headers,) = site.log_requests
    assert site.token not in str(headers)
    assert await repository.log(CiCheck("expired", "failed", log_id="1")) == ""


async def test_each_review_that_stands_has_its_own_lines(site, repository, pull):
    reviews = (("CHANGES_REQUESTED", WRITER), ("review", OUTSIDER), ("PENDING", AGENT), ("DISMISSED", WRITER))
    for line, (kind, by) in enumerate((*reviews, ("approval", None)), 1):
        site.add_event(pull.number, kind, by, lines=[("notes.txt", line, kind)])
    await site.comment(pull.number, None, "Gone.")
    feedback = await repository.feedback(pull.number)
    assert [(each.author, each.kind, [(line.line, line.text) for line in each.lines]) for each in feedback] == [
        (WRITER, "changes requested", [(1, "CHANGES_REQUESTED")]),
        (OUTSIDER, "review", [(2, "review")]),
        ("ghost", "approval", [(5, "approval")]),
        ("ghost", "comment", []),
    ]


async def test_a_comment_after_a_full_cached_page_is_seen(site, repository, pull):
    for number in range(101):
        await site.comment(pull.number, WRITER, str(number))
        if number >= 99:
            assert len(await repository.feedback(pull.number)) == number + 1


async def test_a_look_costs_six_requests_and_none_counts_if_nothing_changed(site, repository, pull):
    await site.set_check(pull.commit, "test", "failed", "log")
    for by in (WRITER, OUTSIDER):
        await site.review(pull.number, by, "Hm.", [("notes.txt", 1, "x")])
    for counted in (6, 0):
        sent_before, counted_before = site.faults.request_count, site.counted_requests
        await repository.pull_request(pull.number)
        await repository.checks(pull.commit)
        await repository.feedback(pull.number)
        assert (site.faults.request_count - sent_before, site.counted_requests - counted_before) == (6, counted)


async def test_nothing_is_sent_once_the_rate_limit_is_reached(site, repository):
    site.exhaust_rate_limit()
    for _ in range(2):
        with pytest.raises(ForgeDown, match="rate limit"):
            await repository.account()
    assert [exchange.status for exchange in site.exchanges] == [403]


@pytest.fixture
async def issue(site, repository):
    number = await site.open_issue(None, "Wanted", "")
    await site.label(number)
    return await repository.issue(number)


@pytest.mark.parametrize("edited", ["title", "body"])
async def test_an_edit_in_the_labels_own_second_counts(site, repository, issue, edited):
    (labelled,) = site.threads[issue.number].events
    site.add_event(issue.number, edited, OUTSIDER).at = labelled.at
    assert (await repository.labelling(issue, LABEL.upper())).may_be_edited_since
    await site.label(issue.number, is_on=False)
    assert await repository.labelling(issue, LABEL) is None


async def test_an_issue_may_be_edited_if_graphql_will_not_say(site, repository, issue):
    site.faults.fail("POST", "graphql", 403)
    site.faults.fail("POST", "graphql", 200, body={"data": None, "errors": [{"type": "FORBIDDEN"}]})
    assert [(await repository.labelling(issue, LABEL)).may_be_edited_since for _ in range(3)] == [True, True, False]
    site.faults.fail("POST", "graphql", 200, body={"errors": [{"type": "RATE_LIMITED"}]})
    with pytest.raises(ForgeDown):
        await repository.labelling(issue, LABEL)


async def test_graphql_is_at_the_root_of_a_hosted_api(site, issue):
    def to_the_stand_in(request):
        request.url = httpx.URL(site.url).copy_with(
            raw_path=(b"/api" if request.url.path == "/graphql" else b"/api/v3") + request.url.raw_path
        )
        return transport.handle_async_request(request)

    transport = httpx.ASGITransport(site.app())
    async with httpx.AsyncClient(transport=httpx.MockTransport(to_the_stand_in), trust_env=False) as client:
        hosted = GitHub(Api(client, "https://api.example.invalid", site.token), site.name)
        assert not (await hosted.labelling(issue, LABEL)).may_be_edited_since


async def test_the_stand_in_caps_a_page_and_links_to_the_next(site):
    for _ in range(101):
        await site.open_issue(WRITER, "Wanted", "")
    async with httpx.AsyncClient(headers={"Authorization": f"Bearer {site.token}"}, trust_env=False) as client:
        first = await client.get(f"{api_url(site.url)}/repos/{site.name}/issues?per_page=500")
        second = await client.get(first.links["next"]["url"])
    assert (len(first.json()), len(second.json()), second.links) == (100, 1, {})
