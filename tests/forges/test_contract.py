"""One contract for all three forges: the real Gitea, and the stand-ins for GitHub and GitLab."""

import pytest

from band_opencode.forges.api import ForgeDown, ForgeRefused, TokenRefused, ignoring
from tests.support.forges.site import AGENT, LABEL, OUTSIDER, WRITER, eventually

BRANCH = "band/coder-1/fix#1"


@pytest.fixture
def repository(site, connect):
    return connect(site)


@pytest.fixture
async def pull(site, repository):
    site.push(BRANCH, {"notes.txt": "two\n"})
    return await repository.open_pull_request(BRANCH, "main", "Fix it", "Because.")


async def test_it_knows_the_account_and_who_can_write(repository):
    assert await repository.account() == AGENT
    assert await repository.lacking_rights() == []
    people = (WRITER, AGENT, OUTSIDER, "nobody")
    assert [await repository.can_write(login) for login in people] == [True, True, False, False]


async def test_failures_are_told_apart(site, connect, repository):
    with pytest.raises(TokenRefused):
        await connect(site, "0" * 40).account()
    with pytest.raises(ForgeRefused) as refusal:
        await repository.pull_request(999)
    assert refusal.value.code == "404"
    site.faults.fail("GET", "", 502)
    with pytest.raises(ForgeDown):
        await repository.account()


async def test_a_pull_request_is_opened_once_found_edited_closed_and_merged(site, repository, pull):
    assert (pull.state, pull.title, pull.body, pull.base) == ("open", "Fix it", "Because.", "main")
    assert pull.url.endswith(f"/{pull.number}")
    with pytest.raises(ForgeRefused):
        await repository.open_pull_request(BRANCH, "main", "Again", "")
    assert [each.number for each in await repository.pull_requests_from(BRANCH)] == [pull.number]
    assert await repository.pull_requests_from("band/other") == []

    await repository.edit_pull_request(pull.number, "Better", "More.")
    assert [(each.title, each.body) for each in await site.pull_requests()] == [("Better", "More.")]
    await site.set_state(pull.number, "closed")
    assert [each.state for each in await repository.pull_requests_from(BRANCH)] == ["closed"]

    await site.set_state(pull.number, "open")
    commit = site.push(BRANCH, {"more.txt": ""})
    await eventually(lambda: repository.pull_request(pull.number), lambda read: read.commit == commit)
    await site.merge(pull.number)
    merged = await repository.pull_request(pull.number)
    assert (merged.state, merged.commit, merged.has_conflict) == ("merged", commit, False)
    assert await repository.recently_changed() == {pull.number: merged.changed_at}
    assert await repository.branch_tip("main") == site.tip("main")

    site.push(BRANCH, {"too-late.txt": ""})
    await eventually(lambda: _has_branch(repository))
    readings = [await repository.pull_request(pull.number), *await repository.pull_requests_from(BRANCH)]
    assert [each.commit for each in readings] == [commit, commit]


async def _has_branch(repository):
    with ignoring("404"):
        return await repository.branch_tip(BRANCH)


async def test_a_conflict_is_seen(site, repository, pull):
    await eventually(lambda: repository.pull_request(pull.number), lambda read: not read.has_conflict)
    site.push("main", {"notes.txt": "other\n"})
    await eventually(lambda: repository.pull_request(pull.number), lambda read: read.has_conflict)


async def test_checks_are_the_newest_of_each_with_their_logs(site, repository):
    commit = site.tip("main")
    assert await repository.checks(commit) == []
    for name, state in (("lint", "failed"), ("lint", "passed"), ("build", "pending")):
        await site.set_check(commit, name, state)
    await site.set_check(commit, "test", "failed", "AssertionError: 2 != 3")
    checks = {check.name: check for check in await repository.checks(commit)}
    assert {name: check.state for name, check in checks.items()} == {
        "lint": "passed",
        "build": "pending",
        "test": "failed",
    }
    assert "2 != 3" in checks["test"].summary + await repository.log(checks["test"])


async def test_a_review_comes_whole_with_its_lines(site, repository, pull):
    await site.comment(pull.number, OUTSIDER, "first")
    await site.review(pull.number, WRITER, "Nearly.", [("notes.txt", 1, "Spell it out.")])
    await repository.comment(pull.number, "Done.")
    by_author = {}
    for each in await repository.feedback(pull.number):
        by_author.setdefault(each.author, []).append(each)
    assert [(each.kind, each.text) for each in by_author[OUTSIDER]] == [("comment", "first")]
    assert [(each.kind, each.text) for each in by_author[AGENT]] == [("comment", "Done.")]
    review = by_author[WRITER]  # GitLab has it in parts
    assert {each.kind for each in review} == {"review"}
    assert "".join(each.text for each in review) == "Nearly."
    lines = [(line.path, line.line, line.text) for each in review for line in each.lines]
    assert lines == [("notes.txt", 1, "Spell it out.")]
    assert (AGENT, "Done.") in await site.comments(pull.number)


async def test_long_lists_are_read_to_their_end(site, repository, pull):
    for number in range(105):
        await site.set_check(pull.commit, f"job {number}", "passed")
    for number in range(55 if site.kind == "gitea" else 105):
        await site.review(pull.number, WRITER, f"review {number}", [("notes.txt", 1, "x")] * (site.kind == "gitlab"))
    assert len(await repository.checks(pull.commit)) == 105
    feedback = await repository.feedback(pull.number)
    assert {each.text for each in feedback} >= {f"review {n}" for n in range(number + 1)}
    assert len({each.id for each in feedback}) == len(feedback)


async def test_labelled_issues_are_the_open_ones_with_that_label(site, repository, pull):
    wanted, plain, closed = [await site.open_issue(OUTSIDER, title, "Text.") for title in ("Wanted", "Plain", "Closed")]
    for number in (wanted, closed):
        await site.label(number)
    await site.edit_issue(closed, WRITER, state="closed")
    (issue,) = await repository.labelled_issues(LABEL)
    assert (issue.number, issue.title, issue.body, issue.author) == (wanted, "Wanted", "Text.", OUTSIDER)
    assert await repository.labelled_issues("no-such-label") == []
    assert not (await repository.issue(closed)).is_open
    assert await repository.labelling(await repository.issue(plain), LABEL) is None


@pytest.mark.parametrize("edit", [{"body": "Something else."}, {"title": "Something else"}], ids=["body", "title"])
async def test_an_edit_after_the_label_is_noticed(site, repository, edit):
    async def labelling():
        return await repository.labelling(await repository.issue(number), LABEL)

    number = await site.open_issue(OUTSIDER, "Wanted", "Text.")
    await site.label(number)
    await site.comment(number, OUTSIDER, "A comment is no edit.")
    first = await labelling()
    assert (first.by, first.may_be_edited_since) == (WRITER, False)
    await site.edit_issue(number, OUTSIDER, **edit)
    assert (await labelling()).may_be_edited_since

    async def label_again():
        await site.label(number, is_on=False)
        await site.label(number)
        return await labelling()

    again = await eventually(label_again, lambda found: not found.may_be_edited_since)  # times are whole seconds
    assert again.id != first.id
