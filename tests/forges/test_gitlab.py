"""What is particular to GitLab, and its stand-in as python-gitlab meets it."""

import asyncio
from urllib.parse import parse_qsl

import gitlab
import httpx
import pytest

from band_opencode.core.model.forge import LineComment
from band_opencode.forges.api import ForgeDown
from tests.support.forges.gitlab import USER_IDS, GitLabSite, stamp
from tests.support.forges.site import AGENT, LABEL, OUTSIDER, WRITER

BRANCH = "band/fix#1"


@pytest.fixture
async def site(tmp_path):
    class InSubgroup(GitLabSite):
        name = "team/tools/project.js"

    async with InSubgroup(tmp_path) as site:
        yield site


@pytest.fixture
def repository(site, connect):
    return connect(site)


@pytest.fixture
async def pull(site, repository):
    site.push(BRANCH, {"notes.txt": "two\n"})
    return await repository.open_pull_request(BRANCH, "main", "Fix it", "")


async def states(repository, commit):
    return {check.name: check.state for check in await repository.checks(commit)}


async def test_rights_need_the_scope_and_an_active_developer(site, repository):
    site.scopes, site.roles[AGENT] = {"read_api"}, 20
    role, scope = await repository.lacking_rights()
    assert "Developer" in role
    assert "`api`" in scope
    assert not site.threads
    assert [await repository.can_write(login) for login in (WRITER.upper(), "")] == [True, False]
    for fields in ({"state": "blocked"}, {"membership_state": "awaiting"}):
        site.overrides[USER_IDS[WRITER]] = fields
        assert not await repository.can_write(WRITER)
    del site.roles[WRITER]
    assert not await repository.can_write(WRITER)


async def test_a_merge_request_that_is_locked_empty_or_a_forks(site, repository, pull):
    assert pull.body == ""
    site.overrides[pull.number] = {"state": "locked"}
    assert (await repository.pull_request(pull.number)).state == "open"
    for status, has_conflict in (("commits_status", False), ("not_approved", True)):
        site.overrides[pull.number] = {"has_conflicts": True, "detailed_merge_status": status}
        assert (await repository.pull_request(pull.number)).has_conflict == has_conflict
    site.overrides[pull.number] = {"source_project_id": 8}
    assert await repository.pull_requests_from(BRANCH) == []


async def test_jobs_that_do_not_count_and_those_of_other_systems(site, repository):
    commit = site.tip("main")
    jobs = {
        "flaky": ("failed", {"allow_failure": True}, "passed"),
        "optional": ("manual", {"allow_failure": True}, "passed"),
        "gate": ("manual", {}, "pending"),
        "skipped": ("skipped", {}, "passed"),
        "stopped": ("canceled", {}, "cancelled"),
        "jenkins": ("success", {"target_url": "https://ci.example/1"}, "passed"),
    }
    for name, (status, fields, _) in jobs.items():
        await site.set_check(commit, name, status)
        site.overrides[site.runs[-1].id] = fields
    site.has_ci = False
    assert await states(repository, commit) == {name: state for name, (*_, state) in jobs.items()}
    other = (await repository.checks(commit))[-1]
    assert (other.url, other.log_id) == ("https://ci.example/1", "")


async def test_a_merged_results_pipeline_counts_for_its_own_commit_only(site, repository, pull):
    trace = "section_start:1700000000:step_script\r$ make\n2025-01-02T03:04:05.678901Z 01E 2 != 3\n"
    await site.set_check(site.start_merged_results(pull.number), "test", "failed", trace)
    (check,) = await repository.checks(pull.commit)
    assert (check.state, check.url) == ("failed", f"{site.url}/{site.name}/-/jobs/{check.log_id}")
    assert await repository.log(check) == "$ make\n2 != 3\n"
    assert await repository.checks(site.push(BRANCH, {"more.txt": ""})) == []


async def test_a_pipeline_can_fail_with_no_job(site, repository):
    commit = site.tip("main")
    site.add_pipeline(commit, "failed", yaml_errors="jobs:test config contains unknown keys")
    site.add_pipeline(commit, "success", source="external")
    (check,) = await repository.checks(commit)
    assert (check.state, check.summary) == ("failed", "jobs:test config contains unknown keys")
    site.add_pipeline(commit, "failed")  # by a job that is being tried again
    await site.set_check(commit, "test", "pending")
    assert await states(repository, commit) == {"test": "pending"}


@pytest.mark.parametrize("verdict", ["approval", "changes requested"])
async def test_a_note_is_a_review_only_beside_its_authors_verdict_or_lines(site, repository, pull, verdict):
    earlier = site.add_event(pull.number, "comment", WRITER, "Earlier.")
    site.overrides[earlier.id] = {"created_at": stamp(earlier.at - 60)}
    site.add_event(pull.number, verdict, WRITER, "Summary.")
    await site.comment(pull.number, OUTSIDER, "requested changes")
    site.overrides[site.add_event(pull.number, "comment", WRITER, "Between us.").id] = {"internal": True}
    assert [(each.kind, each.text) for each in await repository.feedback(pull.number)] == [
        ("comment", "Earlier."),
        ("review", "Summary."),
        ("comment", "requested changes"),
    ]


async def test_a_note_on_a_removed_line_or_a_whole_file(site, repository, pull):
    for place in ({"new_line": None, "old_line": 4}, {"position_type": "file"}):
        event = site.add_event(pull.number, "review", WRITER, lines=[("notes.txt", 1, "Why?")])
        site.overrides[event.id] = {"position": {"new_path": "notes.txt", **place}}
    lines = [each.lines for each in await repository.feedback(pull.number)]
    assert lines == [(LineComment("notes.txt", 4, "Why?"),), (LineComment("notes.txt", None, "Why?"),)]


async def test_a_note_after_a_full_page_is_seen(site, repository, pull):
    for count in range(1, 102):
        await site.comment(pull.number, WRITER, "More.")
        if count >= 100:
            assert len(await repository.feedback(pull.number)) == count


async def test_edits_that_leave_no_note_of_their_own_are_noticed(site, repository):
    async def is_edited():
        return (await repository.labelling(await repository.issue(number), LABEL)).may_be_edited_since

    number = await site.open_issue(OUTSIDER, "Wanted", "")
    edit = site.add_event(number, "body", OUTSIDER)
    await site.label(number)
    await site.comment(number, OUTSIDER, "changed the description")
    assert not await is_edited()
    site.overrides[edit.id] = {"updated_at": stamp(edit.at + 1)}  # the very moment of the label
    assert await is_edited()
    site.overrides.clear()
    site.add_event(number, "tick", OUTSIDER)
    assert await is_edited()


@pytest.mark.parametrize(
    ("text", "state"),
    [("Done.\n/merge", "merged"), ("/close", "closed"), ("\\/merge", "open"), ("```\n/close\n```", "open")],
)
async def test_the_stand_in_acts_on_quick_actions(repository, pull, text, state):
    await repository.comment(pull.number, text)
    assert (await repository.pull_request(pull.number)).state == state


async def test_a_rate_limit_pauses_every_call(site, repository):
    site.limit_rate(600)
    for _ in range(2):
        with pytest.raises(ForgeDown, match="rate limit"):
            await repository.account()
    assert site.faults.request_count == 1


async def test_the_stand_in_refuses_what_gitlab_refuses(site, pull):
    again = {"source_branch": BRANCH, "target_branch": "main", "title": "Again"}
    for number in range(101):
        await site.comment(pull.number, WRITER, str(number))
    headers = {"Private-Token": site.token}
    async with httpx.AsyncClient(base_url=f"{site.url}/api/v4/projects", headers=headers, trust_env=False) as client:
        for path in (site.name, "7/pulls", "7/repository/branches/band/fix%231", "7/issues/1", "8"):
            assert (await client.get(path)).status_code == 404
        assert (await client.get("7/merge_requests?state=open")).status_code == 400
        assert (await client.post("7/merge_requests", json=again)).status_code == 409
        page = await client.get("7/merge_requests/1/notes?per_page=500")
        assert (len(page.json()), page.headers["X-Next-Page"]) == (100, "2")


async def test_python_gitlab_makes_the_same_requests(site, repository, pull):
    def take_requests():
        """python-gitlab leaves out the first page's number, and turns to the project's id once it has seen that."""
        taken = set()
        for each in site.faults.requests:
            path = each.path.replace("/projects/7/", f"/projects/{site.name}/")
            query = frozenset(parse_qsl(each.query)) - {("page", "1")}
            taken.add((each.method, path, query, frozenset(each.body or ())))
        site.faults.requests.clear()
        return taken

    merge = site.start_merged_results(pull.number)
    site.add_pipeline(merge, "failed", yaml_errors="Wrong.")
    await site.set_check(merge, "test", "passed", "All well.")
    for _ in range(101):
        await site.comment(pull.number, WRITER, "More.")
    await site.label(number := await site.open_issue(OUTSIDER, "Wanted", "Text."))

    await repository.account()
    await repository.can_write(WRITER)
    await repository.pull_requests_from(BRANCH)
    await repository.recently_changed()
    await repository.edit_pull_request(pull.number, "Better", "More.")
    await repository.comment(pull.number, "Done.")
    await repository.feedback(pull.number)
    await repository.branch_tip(BRANCH)
    await repository.log((await repository.checks(pull.commit))[0])
    await repository.labelled_issues(LABEL)
    await repository.labelling(await repository.issue(number), LABEL)
    ours = take_requests()

    def with_python_gitlab(client):
        every = {"get_all": True, "per_page": 100}
        client.session.trust_env = False
        client.auth()
        project = client.projects.get(site.name, lazy=True)
        assert project.members_all.get(client.users.list(username=WRITER)[0].id).access_level == 40
        project.mergerequests.list(source_branch=BRANCH, state="all", **every)
        project.mergerequests.list(state="all", order_by="updated_at", per_page=100)
        project.mergerequests.update(pull.number, {"title": "Best", "description": "Most."})
        request = project.mergerequests.get(pull.number)
        request.notes.create({"body": "Done."})
        assert len([note for note in request.notes.list(**every) if not note.system]) == 103
        commit = project.commits.get(project.branches.get(BRANCH).commit["id"], lazy=True)
        commit.merge_requests(per_page=100)
        commit.statuses.list(sort="desc", **every)
        (status,) = project.commits.get(request.head_pipeline["sha"]).statuses.list(sort="desc", **every)
        assert project.jobs.get(status.id, lazy=True).trace() == b"All well."
        assert project.pipelines.get(project.pipelines.list(sha=merge)[0].id).yaml_errors == "Wrong."
        issue = project.issues.get(project.issues.list(state="opened", labels=[LABEL], **every)[0].iid)
        issue.resourcelabelevents.list(**every)
        issue.notes.list(**every)
        with pytest.raises(gitlab.GitlabCreateError, match="409"):
            project.mergerequests.create(
                {"source_branch": BRANCH, "target_branch": "main", "title": "Again", "description": ""}
            )

    with gitlab.Gitlab(site.url, oauth_token=site.token, timeout=30) as client:
        await asyncio.to_thread(with_python_gitlab, client)
    assert take_requests() == ours
