"""What is peculiar to Gitea, against the real one."""

import asyncio
from datetime import UTC, datetime

import pytest

from band_opencode.forges.api import ForgeDown, ForgeRefused
from tests.support.forges.gitea import GiteaServer, GiteaSite
from tests.support.forges.site import AGENT, LABEL, OUTSIDER, WRITER, eventually

BRANCH = "band/fix"
SCOPES = ("read:user", "write:repository", "write:issue")
ODD_SETTINGS = """
[api]
MAX_RESPONSE_ITEMS = 2
[repository.pull-request]
DELAY_CHECK_FOR_INACTIVE_DAYS = 0
"""


@pytest.fixture
def site(gitea_site):
    return gitea_site


@pytest.fixture
async def private_site(gitea, tmp_path):
    async with GiteaSite(tmp_path, gitea, is_private=True) as site:
        yield site


@pytest.fixture(scope="module")
async def odd_server(tmp_path_factory):
    """It lies under a sub-path, has short pages, and checks a pull request only when someone looks at it."""
    async with GiteaServer(tmp_path_factory.mktemp("gitea"), "/code/git", ODD_SETTINGS) as server:
        yield server


@pytest.fixture
async def odd_site(odd_server, tmp_path):
    async with GiteaSite(tmp_path, odd_server) as site:
        site.url = odd_server.url  # not the proxy's, which has no sub-path
        yield site


async def open_pull(site, repository, title="Fix it"):
    site.push(BRANCH, {"notes.txt": "two\n"})
    return await repository.open_pull_request(BRANCH, "main", title, "")


async def labelling(repository, number):
    return await repository.labelling(await repository.issue(number), LABEL)


async def next_second():
    """Gitea's times are whole seconds."""
    await asyncio.sleep(1.01 - datetime.now(UTC).microsecond / 1e6)


async def run_workflow(site, repository, results):
    """`results` has each job's result for the push and for the pull request. Gives the checks by name."""
    jobs = "".join(f"  {job}:\n    runs-on: linux\n    steps:\n      - run: make\n" for job in results)
    commit = site.push(BRANCH, {".gitea/workflows/ci.yml": f"name: CI\non: [push, pull_request]\njobs:\n{jobs}"})
    await repository.open_pull_request(BRANCH, "main", "Fix it", "")
    await site.run_actions(2 * len(results), lambda job, event: (results[job][event != "push"], f"{job} on {event}"))
    return {check.name: check for check in await repository.checks(commit)}


async def test_a_job_that_ran_twice_is_one_check_with_the_worse_result_and_its_log(odd_site, connect):
    repository = connect(odd_site)
    results = {
        "test": ("failure", "success"),
        "docs": ("cancelled", "success"),
        "deploy": ("skipped", "success"),
        "lint": ("cancelled", "failure"),
    }
    checks = await run_workflow(odd_site, repository, results)
    states = {"CI / test": "failed", "CI / lint": "failed", "CI / docs": "cancelled", "CI / deploy": "passed"}
    assert {name: check.state for name, check in checks.items()} == states
    assert (await repository.log(checks["CI / test"])).endswith("test on push\n")
    assert (await repository.log(checks["CI / lint"])).endswith("lint on pull_request\n")

    await odd_site.call(WRITER, "PATCH", "", {"private": True})  # which leaves its logs to the owner alone
    owners = connect(odd_site, odd_site.server.tokens[WRITER])
    assert (await owners.log(checks["CI / test"])).endswith("test on push\n")
    assert (await owners.log(checks["CI / lint"])).endswith("lint on pull_request\n")
    assert await repository.log(checks["CI / test"]) == ""


async def test_lists_are_whole_where_pages_are_short(odd_site, connect):
    site, repository = odd_site, connect(odd_site)
    pull = await open_pull(site, repository)
    for n in range(3):
        await site.call(WRITER, "POST", "/branches", {"new_branch_name": f"other-{n}", "old_ref_name": BRANCH})
        await repository.open_pull_request(f"other-{n}", "main", "Other", "")
        await site.review(pull.number, WRITER, "Review.", [("notes.txt", 1, "Line.")] * 3)
        await site.comment(pull.number, WRITER, "Comment.")
        await site.label(number := await site.open_issue(OUTSIDER, "Wanted", ""))
    assert [each.number for each in await repository.pull_requests_from(BRANCH)] == [pull.number]
    assert sorted(len(each.lines) for each in await repository.feedback(pull.number)) == [0, 0, 0, 3, 3, 3]
    assert len(await repository.labelled_issues(LABEL)) == 3

    await next_second()
    for _ in range(3):
        await site.comment(number, OUTSIDER, "Only the web pages show that this is no edit.")
    assert not (await labelling(repository, number)).may_be_edited_since
    await site.edit_issue(number, OUTSIDER, title="Something else")
    assert (await labelling(repository, number)).may_be_edited_since


async def test_a_check_that_was_put_off_is_no_conflict(odd_site, connect):
    repository = connect(odd_site)
    pull = await open_pull(odd_site, repository)
    odd_site.push("main", {"other.txt": ""})
    await eventually(lambda: odd_site.call(WRITER, "GET", "/pulls"), lambda pulls: not pulls[0]["mergeable"])
    assert not (await repository.pull_requests_from(BRANCH))[0].has_conflict
    assert not (await repository.pull_request(pull.number)).has_conflict


async def test_a_draft_is_no_conflict(site, connect):
    repository = connect(site)
    pull = await open_pull(site, repository, "WIP: Fix it")
    site.push("main", {"other.txt": ""})
    assert not (await repository.pull_request(pull.number)).has_conflict


async def test_each_missing_right_is_named(private_site, connect):
    async def lacking(*scopes):
        return " ".join(await connect(private_site, await private_site.server.new_token(*scopes)).lacking_rights())

    assert await lacking(*SCOPES) == ""
    for scope in SCOPES:
        others = [each for each in SCOPES if each != scope]
        said = await lacking(*others)
        assert [each for each in SCOPES if each in said] == [scope]
        if scope.startswith("write"):
            assert scope in await lacking(*others, scope.replace("write", "read"))
    assert "see the repository" in await lacking(*SCOPES, "public-only")
    await private_site.call(WRITER, "PUT", f"/collaborators/{AGENT}", {"permission": "read"})
    assert await lacking(*SCOPES) == "write to the repository"
    await private_site.call(WRITER, "DELETE", f"/collaborators/{AGENT}")
    assert "see the repository" in await lacking(*SCOPES)


async def test_three_scopes_serve_every_call(private_site, connect):
    site = private_site
    repository = connect(site, await site.server.new_token(*SCOPES))
    pull = await open_pull(site, repository)
    await site.review(pull.number, WRITER, "Nearly.", [("notes.txt", 1, "Line.")])
    await site.label(await site.open_issue(OUTSIDER, "Wanted", ""))
    await repository.comment(pull.number, "Done.")
    await repository.edit_pull_request(pull.number, "Better", "")
    assert await repository.can_write(await repository.account())
    assert await repository.pull_requests_from(BRANCH) == [await repository.pull_request(pull.number)]
    assert list(await repository.recently_changed()) == [pull.number]
    assert len(await repository.feedback(pull.number)) == 2
    assert await repository.checks(await repository.branch_tip(BRANCH)) == []
    (issue,) = await repository.labelled_issues(LABEL)
    assert (await labelling(repository, issue.number)).by == WRITER


async def test_a_team_that_only_reads_is_never_taken_for_writers(site, connect):
    async def add_team(login, code):
        units = {"repo.code": code, "repo.issues": "write", "repo.pulls": "write"}
        fields = {"name": code, "units_map": units, "includes_all_repositories": True}
        team = await site.server.call(WRITER, "POST", f"/orgs/{owner}/teams", fields)
        await site.server.call(WRITER, "PUT", f"/teams/{team['id']}/members/{login}")

    async def writers():
        return [login for login in (WRITER, AGENT, OUTSIDER) if await repository.can_write(login)]

    owner = site.server.new_name()
    await site.server.call(WRITER, "POST", "/orgs", {"username": owner})
    site.name = (await site.call(WRITER, "POST", "/forks", {"organization": owner}))["full_name"]
    repository = connect(site, await site.server.new_token(*SCOPES))
    await add_team(AGENT, "write")
    assert (await writers(), await repository.lacking_rights()) == ([WRITER, AGENT], [])

    await add_team(OUTSIDER, "read")
    assert OUTSIDER in [each["login"] for each in await site.call(WRITER, "GET", "/assignees")]
    with pytest.raises(ForgeRefused, match="administrator"):
        await repository.can_write(OUTSIDER)
    assert "administrator" in "".join(await repository.lacking_rights())
    await site.call(WRITER, "PUT", f"/collaborators/{AGENT}", {"permission": "admin"})
    assert (await writers(), await repository.lacking_rights()) == ([WRITER, AGENT], [])


async def test_in_a_private_repository_any_later_change_may_be_an_edit(private_site, connect):
    site, repository = private_site, connect(private_site)
    edited, discussed, left = [await site.open_issue(OUTSIDER, "Wanted", "Text.") for _ in range(3)]
    await next_second()
    for number in (left, edited, discussed):
        await site.label(number)
    await next_second()
    await site.edit_issue(edited, OUTSIDER, body="Something else.")
    await site.comment(discussed, OUTSIDER, "Please.")
    found = [(await labelling(repository, number)).may_be_edited_since for number in (edited, discussed, left)]
    assert found == [True, True, False]


async def test_an_edit_is_noticed_though_its_author_deletes_it_from_the_history(site, connect):
    repository, number = connect(site), await site.open_issue(OUTSIDER, "Wanted", "Text.")
    await site.label(number)
    await site.edit_issue(number, OUTSIDER, body="Something else.")
    history = f"/{site.name}/issues/{number}/content-history"
    for entry in (await site.server.call(OUTSIDER, "GET", f"{site.server.url}{history}/list"))["results"]:
        deleted = await site.server.submit(OUTSIDER, f"{history}/soft-delete", history_id=entry["value"])
        assert deleted.json() == {"ok": True}
    assert (await labelling(repository, number)).may_be_edited_since


async def test_an_outage_is_no_edit_and_a_sign_in_page_is_no_outage(site, connect):
    repository, number = connect(site), await site.open_issue(OUTSIDER, "Wanted", "Text.")
    await site.label(number)
    site.faults.fail("GET", "content-history", 502)
    with pytest.raises(ForgeDown):
        await labelling(repository, number)
    site.faults.fail("GET", "content-history", 200, body="<!DOCTYPE html>")
    assert (await labelling(repository, number)).by == WRITER


async def test_a_label_from_a_template_is_by_whoever_opened_the_issue(site, connect):
    (label,) = await site.call(WRITER, "GET", "/labels")
    site.push("main", {".gitea/ISSUE_TEMPLATE/job.md": f"---\nname: Job\nabout: A job\nlabels: [{LABEL}]\n---\n"})
    await site.server.submit(OUTSIDER, f"/{site.name}/issues/new", title="Mine", label_ids=label["id"])
    repository = connect(site)
    (issue,) = await repository.labelled_issues(LABEL)
    assert (await repository.labelling(issue, LABEL)).by == OUTSIDER


async def test_what_a_deleted_user_left_is_by_nobody_who_can_write(site, connect):
    repository, login = connect(site), site.server.new_name()
    site.server.add_user(login)
    await site.call(WRITER, "PUT", f"/collaborators/{login}", {"permission": "write"})
    pull, number = await open_pull(site, repository), await site.open_issue(login, "Wanted", "")
    await site.label(number, login)
    await site.comment(pull.number, login, "Comment.")
    await site.review(pull.number, login, "Review.", [("notes.txt", 1, "Line.")])
    site.server.delete_user(login)
    authors = {each.author for each in await repository.feedback(pull.number)}
    assert authors == {(await repository.issue(number)).author, (await labelling(repository, number)).by} == {"Ghost"}
    assert not await repository.can_write("Ghost")


async def test_each_reply_in_a_thread_is_new_feedback_by_its_own_author(site, connect):
    repository = connect(site)
    pull = await open_pull(site, repository)
    await site.review(pull.number, WRITER, "Nearly.", [("notes.txt", 1, "Spell it out.")], approve=True)
    (review,) = await repository.feedback(pull.number)
    changed_at = await repository.recently_changed()
    await next_second()
    review_id = review.id.split()[1]
    for by in (OUTSIDER, WRITER):
        form = {"origin": "timeline", "side": "proposed", "line": 1, "path": "notes.txt", "single_review": "true"}
        page = f"/{site.name}/pulls/{pull.number}/files/reviews/comments"
        await site.server.submit(by, page, reply=review_id, content=f"By {by}.", **form)
    first, *replies = await repository.feedback(pull.number)
    assert first == review
    said = [(each.author, each.text, [line.text for line in each.lines]) for each in replies]
    assert said == [(by, "", [f"By {by}."]) for by in (OUTSIDER, WRITER)]
    assert len({each.id for each in (review, *replies)}) == 3
    assert await repository.recently_changed() != changed_at

    await site.call(WRITER, "POST", f"/pulls/{pull.number}/reviews/{review_id}/dismissals", {"message": "Old."})
    await site.call(WRITER, "POST", f"/pulls/{pull.number}/reviews", {"event": "PENDING", "body": "Unsent."})
    assert await repository.feedback(pull.number) == replies


async def test_a_pull_request_is_found_without_its_branch_and_a_forks_is_not(site, connect):
    repository = connect(site)
    pull = await open_pull(site, repository)
    await site.call(OUTSIDER, "POST", "/forks", {})
    await site.call(OUTSIDER, "POST", "/pulls", {"head": f"{OUTSIDER}:{BRANCH}", "base": "main", "title": "Mine"})
    await site.call(WRITER, "DELETE", f"/branches/{BRANCH}")
    gone = await eventually(lambda: repository.pull_request(pull.number), lambda read: read.state == "closed")
    assert gone.commit == pull.commit
    assert await repository.pull_requests_from(BRANCH) == [gone]
