"""Following work on a forge, with real git. What differs by forge runs on all three, and the rest on the quickest."""

import json
import time
from dataclasses import replace

import httpx
import pytest

from band_opencode.bridge.forge import polling, posting
from band_opencode.bridge.webhooks.server import Webhooks
from band_opencode.core.events import PullRequestRead
from band_opencode.core.model.forge import CiCheck
from band_opencode.core.secrets import Secrets
from band_opencode.standins.model import Gate, Say
from band_opencode.standins.proxy import FaultProxy
from tests.support.forges.rooms import connect, polls, pushed_after, script
from tests.support.forges.site import AGENT, OUTSIDER, WRITER, eventually
from tests.support.world import bash, git

SECRET = "a-webhooks-secret"


@pytest.fixture(autouse=True)
def quick(monkeypatch, unguarded_git):
    monkeypatch.setattr(posting, "QUICK_WAITS_S", (0.05, 0.2))
    monkeypatch.setattr(polling, "MIN_GAP_S", 0.05)


async def shipped(world, site, **keys):
    chat = await world.start(**connect(world, site) | keys)
    await chat.ask("/task fix it", bash("echo mine > notes.txt"), Say("Fixed the notes."))
    (pull,) = await site.pull_requests()
    return chat, pull


def prompts(world):
    return json.dumps([request.body for request in world.model.requests])


async def comments_by_the_agent(site, pull):
    return [text for author, text in await site.comments(pull.number) if author == AGENT]


async def deliver(world, payload, **headers):
    transport = httpx.ASGITransport(Webhooks(world.daemon.agents, Secrets()).app)
    async with httpx.AsyncClient(transport=transport, base_url="http://bridge.invalid") as client:
        headers = {"Authorization": f"Bearer {SECRET}", **headers}
        return (await client.post("/hooks/coder/ci", json=payload, headers=headers)).status_code


def ci_hook(world, room):
    (secret_file := world.folder / "ci.secret").write_text(SECRET)
    table = {"room": room.id, "prompt": "Mend it.", "secret_file": secret_file, "ship": True}
    return {"webhooks": {"ci": table | {"branch_from": "run.branch", "key_from": "run.sha"}}}


async def test_a_life_on_each_forge(world, site):
    chat, pull = await shipped(world, site)
    assert (pull.title, pull.base) == ("Fixed the notes", "main")
    assert "Not checked. Requested by olive (in Band)." in pull.body

    script(
        world,
        bash("touch mended; mkdir __pycache__; touch __pycache__/a.pyc"),
        Say("Mended the test."),
        Say(f"Kept, see {world.agent.api_key}\n/merge"),
    )
    await site.set_check(commit := site.tip(pull.branch), "test", "failed", "AssertionError: 2 != 3")
    commit = await pushed_after(site, pull.branch, commit)
    await site.comment(pull.number, OUTSIDER, f"@{AGENT} a stranger's words")
    await site.review(pull.number, WRITER, "Why?", [("notes.txt", 1, "This line.")])
    (answer,) = await eventually(lambda: comments_by_the_agent(site, pull))
    assert answer.startswith("Kept, see [secret]\n`/merge`")
    for words in ("2 != 3", "Why?", "On notes.txt, line 1", "This line."):
        assert words in prompts(world)

    await site.set_check(commit, "test", "passed")
    await chat.hears("CI is green")
    (updated,) = await site.pull_requests()
    assert (updated.state, updated.title) == ("open", pull.title)
    assert updated.body.startswith(pull.body)
    assert "Mended the test" in updated.body
    await world.restart(kill=True)
    await site.merge(pull.number)
    await chat.hears("is merged")
    await world.until(lambda: len(git(world.project, "worktree", "list").splitlines()) == 1)
    await polls(site)
    assert [sum(words in text for text in chat.texts()) for words in ("CI is green", "is merged")] == [1, 1]
    assert len(world.model.requests) == 5
    assert "a stranger's words" not in prompts(world)

    await chat.ask("more", bash("touch later"), Say("Later."))
    await chat.command("/ship")
    assert [each.branch for each in await site.pull_requests()] == [pull.branch, f"{pull.branch}.part2"]
    assert (
        git(site.colleague, "fetch", "-q")
        + git(site.colleague, "diff", "--name-only", "origin/main", f"origin/{pull.branch}.part2")
        == "later\n"
    )
    assert len(set(chat.session_ids())) == 1


async def test_lost_answers_make_nothing_twice(world, site):
    site.faults.lose_response("POST", "/(pulls|merge_requests)$")
    site.faults.lose_response("POST", "/(comments|notes)$")
    chat, pull = await shipped(world, site)
    assert "Its pull request is" in chat.texts()[-1]
    script(world, Say("Because."))
    await site.comment(pull.number, WRITER, f"Why, @{AGENT}?")
    await eventually(lambda: comments_by_the_agent(site, pull))
    await world.until(lambda: not world.daemon.agents["coder"]._rooms.driver(chat.id).room.state.forge_outbox)
    assert len(await comments_by_the_agent(site, pull)) == 1


@pytest.mark.parametrize(
    ("status", "words"), [(503, "error 503"), (401, "refuses my token"), (403, "needs the classic scope")]
)
async def test_trouble_is_said_once_and_the_pull_request_waits_while_the_room_goes_on(
    world, github_site, status, words
):
    site = github_site
    chat = await world.start(**connect(world, site))
    site.faults.fail("POST" if status == 403 else "*", "", status, times=None)
    assert "waits for the forge" in await chat.ask("/task fix it", bash("touch new"), Say("Added."))
    assert words in await world.until(lambda: world.daemon.status().forge_problem)
    await world.restart(kill=True)
    assert await chat.ask("still there?", Say("Yes.")) == "Yes."
    assert "waits for the forge" in await chat.command("/tasks")
    site.faults.heal()
    await chat.hears("was pushed earlier. Its pull request is")
    await world.until(lambda: world.daemon.status().forge_problem is None)
    assert sum(words in text for text in chat.texts()) == len(await site.pull_requests()) == 1
    shipped = world.daemon.agents["coder"]._journal.history.recent(chat.id, 5)[-1].shipped
    assert (shipped.pull_request, shipped.link[-2:]) == ("open", "/1")


async def test_a_nightly_change_that_was_closed_is_not_offered_again(world, github_site):
    site, nightly = (
        github_site,
        {"room": world.chat.id, "prompt": "Update.", "cron": "0 2 1 1 *", "fresh": True, "ship": True},
    )
    chat = await world.start(**connect(world, site), schedules={"nightly": nightly})

    async def night(command):
        script(world, bash(command), Say("Updated."))
        nights = len(world.daemon.logged("turn ended"))
        await chat.command("/schedules run nightly")
        await world.until(lambda: len(world.daemon.logged("turn ended")) > nights)

    await night("echo 2 > version")
    await site.set_state(1, "closed")
    await chat.hears("was closed without a merge")
    for _ in range(2):
        site.push("main", {"other": str(time.time())})
        await night("echo 2 > version")
    await world.until(lambda: sum("with this same change was closed" in text for text in chat.texts()) == 2)
    await night("echo 3 > another")
    _, new = await site.pull_requests()
    assert git(site.remote, "diff", "--name-only", f"main...{new.branch}") == "another\n"


async def test_an_issue_is_a_task_once_and_only_with_text_that_a_writer_has_seen(world, site):
    keys = connect(world, site)
    edited, wanted = [await site.open_issue(OUTSIDER, "A wish", text) for text in ("Harmless.", "Add a file.")]
    await site.label(edited)
    await site.edit_issue(edited, OUTSIDER, body="Something unseen.")
    await site.label(wanted)
    script(world, bash("touch new"), Say("Added."))
    chat = await world.start(**keys)
    await chat.hears("Its pull request is")
    await world.restart(kill=True)
    await polls(site, 3)
    (pull,) = await site.pull_requests()
    assert f"Closes #{wanted}" in pull.body
    assert sum(f"I have not started on issue {edited}" in text for text in chat.texts()) == 1
    assert (len(world.model.requests), "Add a file." in prompts(world), "unseen" in prompts(world)) == (2, True, False)


async def test_an_issue_that_is_closed_or_loses_its_label_stops_and_a_readers_label_starts_nothing(world, github_site):
    site = github_site
    chat = await world.start(**connect(world, site))
    script(world, bash("touch new"), gate := Gate(Say("Added.")))
    running, waiting, readers = [await site.open_issue(WRITER, title, "") for title in ("One", "Two", "Three")]
    await site.label(running)
    await site.label(waiting)
    await site.label(readers, by=OUTSIDER)
    await world.until(lambda: gate.reached and world.daemon.status().queued)
    await site.label(waiting, is_on=False)
    await chat.hears("has lost its label")
    await site.edit_issue(running, WRITER, state="closed")
    await chat.hears("the issue was closed")
    await polls(site)
    assert [entry["outcome"] for entry in world.daemon.logged("turn ended")] == ["cancelled"]
    assert (world.daemon.status().queued, await site.pull_requests()) == (0, [])


async def test_a_colleagues_failure_is_mended_on_top_of_their_branch_and_then_stays_with_that_task(world, github_site):
    site, chat = github_site, world.chat
    replaced = site.push("feature/x", {"theirs.txt": "worse\n"})
    theirs = site.push("feature/x", {"theirs.txt": "broken\n"})
    await site.set_check(theirs, "test", "failed", "theirs.txt is broken")
    await world.start(**connect(world, site), **ci_hook(world, chat))
    await deliver(world, {"run": {"branch": "feature/x", "sha": replaced, "pull_requests_head": theirs}})
    await chat.hears("has moved on since the commit that failed", "thought")
    script(world, bash("sed -i s/broken/mended/ theirs.txt"), Say("Mended."))
    assert [await deliver(world, {"run": {"branch": "feature/x", "sha": theirs}}) for _ in range(5)] == [202] + [
        200
    ] * 4
    await chat.hears("Its pull request is")
    (pull,) = await site.pull_requests()
    assert (pull.base, site.tip("feature/x")) == ("feature/x", theirs)
    assert git(site.remote, "show", f"{pull.branch}:theirs.txt") == "mended\n"
    assert "theirs.txt is broken" in prompts(world)
    assert "`feature/x`" in chat.texts("thought")[0]

    for number in range(3):
        script(world, bash(f"touch {number}"), Say("Another try."))
        await deliver(world, {"run": {"branch": pull.branch, "sha": (commit := site.tip(pull.branch))}})
        await site.set_check(commit, "test", "failed")
        await world.until(lambda number=number: len(world.daemon.logged("turn ended")) == number + 3)
    await deliver(world, {"run": {"branch": pull.branch, "sha": site.tip(pull.branch)}})
    await chat.hears("after 3 tries")
    assert (len(await site.pull_requests()), len(set(chat.session_ids())), len(world.model.requests)) == (1, 1, 8)


async def test_a_delivery_goes_to_the_room_of_its_branchs_task_with_no_forge(world, remote):
    elsewhere = world.add_chat()
    chat = await world.start(isolation="worktree", approval_mode="auto_accept", **ci_hook(world, elsewhere))
    await chat.ask("/task fix it", bash("touch one"), Say("Done."))
    script(world, bash("touch two"), Say("Mended it."))
    await deliver(world, {"run": {"branch": f"refs/heads/{remote.branches[0]}"}})
    await world.until(lambda: len(remote.subjects(remote.branches[0])) == 2)
    assert (len(remote.branches), elsewhere.texts("thought")) == (1, [])

    for branch, cause in (("gone", "could not fetch `origin/gone`"), ("a:b", "no branch's name"), (None, "`nothing`")):
        assert await deliver(world, {"run": {"branch": branch}}) == 202
        await elsewhere.hears(cause)
    assert len(world.model.requests) == 4


async def test_a_webhook_hastens_the_reading(world, github_site):
    keys = connect(world, github_site, poll_s=36_000) | ci_hook(world, world.chat)
    keys["webhooks"]["ci"]["when"] = {"never": True}
    chat = await world.start(**keys)
    await chat.ask("/task fix it", bash("touch new"), Say("Added."))
    await github_site.merge(1)
    assert await deliver(world, {"ref": (await github_site.pull_requests())[0].branch}) == 200
    await chat.hears("is merged")


async def test_a_hundred_pull_requests_are_all_read_on_under_a_fifth_of_githubs_allowance(world, github_site):
    """An hour of polls, at the default `poll_s`. Every request counts here, though GitHub's 304s do not."""
    site = github_site
    chat = await world.start(**connect(world, site, poll_s=36_000))
    await chat.ask("/task fix it", bash("touch new"), Say("Added."))
    agent = world.daemon.agents["coder"]
    state, first = agent._rooms.driver(chat.id).room.state, site.threads[1]
    tip = site.tip(first.branch)
    site.tip, site.has_conflict = (lambda branch: tip), (lambda pull: False)  # git would take most of the time
    for number in range(2, 101):
        site.add_thread(AGENT, "", "", first.branch, "main")
        task = replace(state.tasks[0], number=100 + number)
        task.pull_requests = [replace(task.pull_request, number=number, url=f"{site.url}/pull/{number}")]
        state.tasks.append(task)
    for _ in range(100 // polling.MAX_CHANGED_READINGS):  # each is read once when it has been opened
        await agent._poller.poll(0)
    site.faults.requests.clear()
    for _ in range(60):
        await agent._poller.poll(polling.MIN_READINGS)
    assert len(site.faults.requests) < 5_000 / 5
    read = {request.path.split("/")[-2] for request in site.faults.requests if request.path.endswith("/reviews")}
    assert len(read) == 100


async def test_the_token_does_not_follow_a_remote_to_another_host(world, github_site):
    keys = connect(world, github_site)
    del keys["forge"]["url"]
    git(world.project, "remote", "set-url", "origin", f"{github_site.url}/{github_site.name}.git")
    await world.start(**keys)
    await polls(github_site)
    async with FaultProxy(github_site.url) as other:
        git(world.project, "remote", "set-url", "origin", f"{other.url}/{github_site.name}.git")
        await world.restart()
        await world.chat.hears("my token is for")
        assert not other.faults.requests


async def test_a_fix_does_not_push_a_persons_experiment_and_one_unreadable_pull_request_hides_no_other(
    world, github_site
):
    site = github_site
    chat, _ = await shipped(world, site)
    await chat.ask("/task another", bash("touch new; mkdir node_modules; touch node_modules/x"), Say("Added."))
    site.faults.fail("GET", "/pulls/1$", 500, times=None)
    branch = (await site.pull_requests())[1].branch
    script(world, bash("touch fix"), Say("Mended."), bash("touch fix2"), Say("Mended again."))
    await site.set_check(commit := site.tip(branch), "test", "failed")
    commit = await pushed_after(site, branch, commit)
    await chat.ask("try something", bash("touch experiment"), Say("Tried."))
    await site.set_check(commit, "test", "failed")
    await chat.hears("Mended again.")
    await polls(site)
    assert (site.tip(branch), sum("not shipped" in text for text in chat.texts())) == (commit, 1)


async def test_a_fix_that_meets_a_closed_pull_request_opens_no_other(world, github_site):
    site = github_site
    chat, pull = await shipped(world, site)
    held = site.faults.hold("GET", "/pulls$")
    await world.until(lambda: held.waiting)  # so polling cannot see the close
    script(world, bash("touch fix"), Say("Mended."))
    failure = PullRequestRead(*await reading(world, chat), checks=(CiCheck("test", "failed"),))
    world.daemon.agents["coder"]._rooms.driver(chat.id).tell(failure)
    await world.until(lambda: held.waiting == 2)  # the fix is pushed, and about to be posted
    await site.set_state(pull.number, "closed")
    held.release()
    await chat.hears("I opened no other")
    assert len(await site.pull_requests()) == 1


async def reading(world, chat):
    agent = world.daemon.agents["coder"]
    followed = agent._rooms.driver(chat.id).room.state.task.pull_request
    return followed.url, await agent._services.forge.repository(followed.remote).pull_request(followed.number)
