"""Only checked, clean and current work is pushed. Git, its hooks and the remote are real."""

import asyncio
import subprocess
from pathlib import Path

import pytest

from band_opencode.cli import main
from band_opencode.core import findings
from band_opencode.git import checking
from band_opencode.standins.model import Call, Say
from tests.support.remote import COMMIT, ISOLATED, commit, hook, run
from tests.support.world import bash, git

TOKEN = "ghp_" + "a1B2" * 9
WRITE_A_TOKEN = "printf 'ghp_%s\\n' $(printf 'a1B2%.0s' 1 2 3 4 5 6 7 8 9)"


def then(world, *steps):
    """What the model does about the bridge's own prompts. Returns those."""
    remaining, prompts = iter(steps), []

    def next_step(request):
        if request.messages[-1]["role"] == "user":
            prompts.append(request.user_text)
        return next(remaining, Say("I cannot mend that."))

    world.model.fallback = next_step
    return prompts


async def task(chat, command, *later_steps):
    """Gives the outcome, the last thing said, and the prompts."""
    prompts = then(chat.world, bash(command), Say("Did the work."), *later_steps)
    row = chat.say("/task work")
    outcome = await chat.ended(row)
    await chat.settled(row)
    return outcome, chat.texts(after=row)[-1], prompts


def files_on(remote, branch):
    return git(remote.bare, "diff", "--name-only", f"main...{branch}").split()


def prune(world, branch):
    """As the operator's `git pull --prune` does, once the remote has deleted it."""
    git(world.project, "update-ref", "-d", f"refs/remotes/origin/{branch}")


async def test_a_red_check_is_mended_and_its_litter_is_not_pushed(world, remote):
    check = "touch coverage; echo litter >> notes.txt; cat result; grep -q green result"
    chat = await world.start(**ISOLATED, check_command=check)
    outcome, said, prompts = await task(
        chat, "echo 1 test is red > result", bash("echo green > result"), Say("Mended.")
    )
    assert (outcome, "The check passed." in said, files_on(remote, *remote.branches)) == ("replied", True, ["result"])
    assert ("with no person's review" in prompts[0], "1 test is red" in prompts[1]) == (True, True)
    assert len(set(chat.session_ids())) == 1


async def test_work_that_stays_red_is_kept_and_not_pushed(world, remote):
    chat = await world.start(**ISOLATED, check_command="echo 3 tests failed; exit 1")
    outcome, said, prompts = await task(chat, "touch work")
    assert (outcome, remote.branches, len(prompts), "3 tests failed" in said) == ("failed", [], 4, True)
    assert chat.rows("text")[-1].mentions == [world.owner.id]
    assert await run(chat, "ls work") == "work"


async def test_a_check_has_a_time_limit(world, remote, monkeypatch):
    monkeypatch.setattr(checking, "CHECK_TIMEOUT_S", 1)
    chat = await world.start(**ISOLATED, check_command="[ -e quick ] || sleep 5")
    outcome, _, prompts = await task(chat, "touch work", bash("touch quick"), Say("Mended."))
    assert (outcome, "did not finish" in prompts[1]) == ("replied", True)


@pytest.mark.parametrize(
    ("command", "finding"),
    [
        ("echo A=1 > .env.production", "`.env.production` is a file for secrets"),
        (f"{WRITE_A_TOKEN} > bad; git add .; {COMMIT} commit -qm A; git rm -q bad", "`bad` has a GitHub token"),
        ("cut -d= -f2 .env > bad", "`bad` has a secret that I know"),
        ("mkdir node_modules; echo a > node_modules/a; git add node_modules", "`node_modules/` holds installed"),
    ],
)
async def test_a_finding_goes_to_the_model_and_is_then_in_no_commit(world, remote, command, finding):
    (world.project / ".env").write_text("API_KEY=Zq81-copied-value\n")
    chat = await world.start(**ISOLATED, worktree_copy=[".env"])
    remote.push({"theirs": ""})
    mend = bash("rm -rf bad .env.production node_modules")
    outcome, _, prompts = await task(chat, f"touch work; {command}", mend, Say("Removed."))
    assert (outcome, finding in prompts[1], TOKEN in str(chat.room.rows)) == ("replied", True, False)
    assert git(remote.bare, "log", "--format=", "--name-only", f"main..{remote.branches[0]}").split() == ["work"]


async def test_what_the_base_has_and_example_files_are_no_findings(world, remote):
    remote.push({"fixture.txt": TOKEN, "test.pem": "one\n"})
    chat = await world.start(**ISOLATED)
    outcome, _, prompts = await task(chat, "cp fixture.txt copy.txt; echo two >> test.pem; echo A=1 > .env.example")
    assert (outcome, len(prompts)) == ("replied", 1)


async def test_what_the_base_has_can_be_moved(world, remote, monkeypatch):
    monkeypatch.setattr(findings, "MAX_FILE_MB", 1)
    files = {".npmrc": "engine-strict=true\n", "model.bin": "\0" * 2**21, "node_modules/a": "a\n"}
    remote.push({f"old/{name}": text for name, text in files.items()})
    chat = await world.start(**ISOLATED)
    outcome, _, prompts = await task(chat, "mv old new")
    assert (outcome, len(prompts)) == ("replied", 1)
    assert git(remote.bare, "ls-tree", "-r", "--name-only", f"{remote.branches[0]}:new").split() == list(files)


async def test_a_move_hides_neither_a_token_nor_an_inner_repository(world, remote):
    remote.push({"vendor/lib/a": "a\n"})
    chat = await world.start(**ISOLATED)
    rename = f"{WRITE_A_TOKEN} > app.example.yml; git add .; {COMMIT} commit -qm One; mv app.example.yml app.yml"
    clone = f"rm -r vendor; git init -q lib; cd lib; {COMMIT} commit -q --allow-empty -m Inner"
    _, _, prompts = await task(chat, f"{rename}; {clone}", bash("rm app.yml"), Say("Removed."))
    assert ("`app.yml`" in prompts[1], files_on(remote, *remote.branches)) == (True, ["vendor/lib/a"])


async def test_a_secret_file_stays_on_disk_and_out_of_git_by_the_advice_given(world, remote):
    chat = await world.start(**ISOLATED)
    mend = bash("echo .env.production >> .gitignore; git rm --cached .env.production")
    outcome, _, prompts = await task(chat, "echo A=1 > .env.production", mend, Say("Ignored."))
    assert (outcome, "add it to `.gitignore` and `git rm --cached` it" in prompts[1]) == ("replied", True)
    assert files_on(remote, *remote.branches) == [".gitignore"]


async def test_a_warning_from_git_is_not_read_as_a_files_name(world, remote):
    remote.push({".gitattributes": "*.bat text eol=crlf\n", "run.bat": "echo one\n"})
    chat = await world.start(**ISOLATED)
    outcome, _, prompts = await task(chat, "echo 'echo two' >> run.bat")
    assert (outcome, len(prompts), files_on(remote, *remote.branches)) == ("replied", 1, ["run.bat"])


async def test_a_conflict_with_no_markers_stays_until_the_model_has_settled_it(world, remote):
    remote.push({"logo.png": "\0base", "they-delete": "a\n", "we-delete": "b\n"})
    chat = await world.start(**ISOLATED)
    await run(chat, r"printf '\0mine' > logo.png; echo more >> they-delete; rm we-delete")
    (remote.colleague / "they-delete").unlink()
    remote.push({"logo.png": "\0theirs", "we-delete": "b\nmore\n"})
    settle = bash("git checkout --theirs logo.png; rm they-delete; git add we-delete")
    prompts = then(world, Say("I looked."), settle, Say("Resolved."))
    assert (await chat.settled(chat.say("/ship")), len(prompts)) == ("processed", 2)
    assert all(f"`{name}`" in prompts[1] for name in ("logo.png", "they-delete", "we-delete", "git add"))
    assert files_on(remote, *remote.branches) == []


async def test_no_commit_mentions_a_band_handle(world, remote):
    chat = await world.start(**ISOLATED)
    messages = ["Add @types/node", "As @Olive asked", "Write to me@olive.invalid"]
    commits = "; ".join(f"{COMMIT} commit -q --allow-empty -m '{message}'" for message in messages)
    await chat.ended(chat.say("/task work", bash(f"{commits}; touch work"), Say("Done for _@olive_ today.")))
    (branch,) = remote.branches
    assert remote.subjects(branch) == ["Done for _olive_ today", messages[2], "As Olive asked", messages[0]]
    assert git(world.project, "rev-parse", branch) == git(remote.bare, "rev-parse", branch)


async def test_anyway_overrules_only_the_findings_that_were_shown(world, remote):
    chat = await world.start(**ISOLATED)
    await run(chat, "true")
    assert "no findings to overrule" in await chat.command("/ship --anyway")
    await run(chat, "echo key > test.pem")
    then(world)
    assert await chat.settled(chat.say("/ship")) == "failed"
    assert "`/ship --anyway`" in chat.texts()[-1]
    await run(chat, "echo two > other.pem")
    assert await chat.settled(chat.say("/ship --anyway")) == "failed"
    assert ("other.pem" in chat.texts()[-1], "test.pem" in chat.texts()[-1], remote.branches) == (True, False, [])
    assert "Pushed" in await chat.command("/ship --anyway Keys for the tests")
    assert [entry["who_handle"] for entry in world.daemon.logged("audit") if entry["decision"] == "overruled"] == [
        "olive"
    ] * 2


async def test_packages_caches_and_large_files_are_left_out_by_name(world, remote, monkeypatch):
    monkeypatch.setattr(findings, "MAX_FILE_MB", 1)
    remote.push({"vendored/node_modules/old": ""})
    chat = await world.start(**ISOLATED)
    junk = "mkdir -p web/node_modules/a env/lib; touch web/node_modules/a/b env/pyvenv.cfg env/lib/c"
    _, said, _ = await task(chat, f"{junk}; touch web/app vendored/node_modules/new; truncate -s 2M 'core dump'")
    assert "I left out `core dump`, `env/`, `web/node_modules/`" in said.replace(" and ", ", ")
    assert files_on(remote, *remote.branches) == ["vendored/node_modules/new", "web/app"]


async def test_an_automatic_change_to_ci_waits_for_an_approver(world, remote):
    chat = await world.start(**ISOLATED)
    outcome, said, _ = await task(chat, "mkdir -p .github/workflows; touch .github/workflows/ci.yml")
    assert (outcome, "waits for an approver's `/ship`" in said, remote.branches) == ("failed", True, [])
    assert "Pushed" in await chat.command("/ship")


async def test_a_base_that_has_moved_is_merged_and_its_conflict_goes_to_the_model(world, remote):
    chat = await world.start(isolation="worktree", approval_mode="auto_accept")
    remote.push({"notes.txt": "newest\n"})
    assert await run(chat, "cat notes.txt; echo mine > notes.txt") == "newest"
    remote.push({"notes.txt": "theirs\n"})
    assert await run(chat, "git show origin/main:notes.txt") == "theirs"
    prompts = then(world, Say("I looked."), bash("echo both > notes.txt"), Say("Resolved."))
    assert await chat.settled(chat.say("/ship")) == "processed"
    assert ["conflicts in `notes.txt`" in prompt for prompt in prompts] == [True, True]
    (branch,) = remote.branches
    assert (git(remote.bare, "show", f"{branch}:notes.txt"), git(remote.bare, "rev-list", f"{branch}..main")) == (
        "both\n",
        "",
    )


async def test_rewritten_commits_are_pushed_without_force(world, remote):
    chat = await world.start(**ISOLATED)
    await run(chat, "echo one > work")
    await chat.command("/ship First")
    await run(chat, f"echo two > work; {COMMIT} commit -qa --amend -m Again")
    assert "had rewritten commits" in await chat.command("/ship")
    (branch,) = remote.branches
    assert (git(remote.bare, "show", f"{branch}:work"), "First" in remote.subjects(branch)) == ("two\n", True)


async def test_the_projects_hooks_run_on_the_work(world, remote):
    remote.push({".husky/pre-commit": "grep -q tidy work || { echo tidy >> work; exit 1; }\n"})
    git(world.project, "pull", "-q")
    git(world.project, "config", "core.hooksPath", ".husky/_")
    (stubs := world.project / ".husky/_").mkdir()
    (stubs / ".gitignore").write_text("*\n")
    for name, script in {"pre-commit": "sh -e .husky/pre-commit", "pre-push": "cat; [ -e blessed ]"}.items():
        hook(world.folder, name, script).rename(stubs / name)
    chat = await world.start(**ISOLATED)
    outcome, _, prompts = await task(chat, "touch work", bash("touch blessed"), Say("Mended."))
    (branch,) = remote.branches
    assert (outcome, git(remote.bare, "show", f"{branch}:work"), len(prompts)) == ("replied", "tidy\n", 2)
    assert f"pre-push hook refused the work.\n```\nrefs/heads/{branch} " in prompts[1]


async def test_where_signing_is_set_every_pushed_commit_is_signed(world, remote):
    key, signers = world.folder / "key", world.folder / "signers"
    await asyncio.to_thread(subprocess.run, ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    signers.write_text(f"* {key.with_suffix('.pub').read_text()}")
    settings = {
        "commit.gpgsign": "true",
        "gpg.format": "ssh",
        "user.signingkey": key,
        "user.name": "Op",
        "user.email": "op@example.invalid",
    }
    for setting in settings.items():
        git(world.project, "config", *setting)
    chat = await world.start(**ISOLATED)
    await run(chat, f"touch one; git add .; {COMMIT} commit --no-gpg-sign -qm One; touch two")
    remote.push({"theirs": ""})
    await chat.command("/ship Two")
    log = git(
        remote.bare,
        "-c",
        f"gpg.ssh.allowedSignersFile={signers}",
        "log",
        "--format=%G? %an %s",
        f"main..{remote.branches[0]}",
    )
    assert sorted(log.splitlines()) == ["G Model One", "G Op Merge branch 'origin/main'", "G Op Two"]
    assert "is up to date" in await chat.command("/ship")


async def test_the_model_words_its_change_or_holds_it_back(world, remote):
    told = world.folder / "told"
    chat = await world.start(**ISOLATED, ship_command=f'echo "$SHIP_BASE|$SHIP_TITLE|$SHIP_SUMMARY" > {told}')
    words = {"title": "Fix\x1b the\nlogin", "summary": "As @olive asked, with @types/node. " + TOKEN}
    for reason, outcome in (("The tests fail.", "failed"), (None, "replied")):
        describe = Call("band_describe_change", words | {"hold_back_because": reason})
        assert await chat.ended(chat.say("/task work", bash("touch work"), describe, Say("Done."))) == outcome
    await chat.hears("The model held the work back: The tests fail.")
    assert told.read_text() == "main|Fix the login|As olive asked, with @types/node. [secret]\n"
    assert remote.subjects(*remote.branches) == ["Fix the login"]


MERGES = {
    "merge": ["merge", "--no-ff", "-m", "Merge", "FETCH_HEAD"],
    "squash": ["merge", "--squash", "FETCH_HEAD"],
    "rebase": ["cherry-pick", "HEAD..FETCH_HEAD"],
}


@pytest.mark.parametrize("how", MERGES)
async def test_work_after_a_merge_goes_on_a_new_branch_with_its_own_pull_request(world, remote, how):
    pulls = world.folder / "pulls"
    chat = await world.start(**ISOLATED, ship_command=f'echo "$SHIP_BRANCH" >> {pulls}')
    for text in ("one", "two"):
        place = Path(await run(chat, f"echo {text} >> work; pwd"))
        await chat.command(f"/ship {text}")
    (merged,) = remote.branches
    remote.push({"theirs": ""})
    git(remote.colleague, "fetch", "-q", "origin", merged)
    git(remote.colleague, *MERGES[how])
    if how == "squash":
        remote.push({})
    remote.push({"work": "changed since\n"})
    git(remote.bare, "branch", "-D", merged)
    if how == "squash":
        prune(world, merged)
    (place / "later").touch()

    assert "Pushed" in await chat.command("/ship Later")
    (branch,) = remote.branches
    assert (remote.subjects(branch), files_on(remote, branch)) == (["Later"], ["later"])
    assert pulls.read_text().split() == [merged, branch]


async def test_a_schedule_has_one_pull_request_and_the_report_tells_its_nights_apart(world, remote, capsys):
    chat, pulls = world.add_chat(title="Nightly"), world.folder / "pulls"
    nightly = {"room": "Nightly", "cron": "0 2 1 1 *", "prompt": "Update it.", "fresh": True, "ship": True}
    world.config["agents"]["coder"]["schedules"] = {"nightly": nightly}
    await world.start(
        **ISOLATED, check_command="[ ! -e broken ]", ship_command=f"echo x >> {pulls}; echo https://forge.invalid/1"
    )
    assert "nightly" in await chat.command("/schedules")

    async def night(command, reply):
        then(world, bash(command), Say(reply))
        turns = len(world.daemon.logged("turn ended"))
        chat.say("/schedules run nightly")
        await world.until(lambda: len(world.daemon.logged("turn ended")) > turns)

    await night("touch one", "Updated one.")
    (branch,) = remote.branches
    remote.push_onto(branch, {"theirs": ""})
    await chat.ask("What did you do?", Say("I updated one."))
    await night("touch one", "Nothing to update.")
    await night("touch two", "Updated two.")
    await night("touch broken", "Updated the rest.")
    assert (remote.branches, files_on(remote, branch), pulls.read_text()) == ([branch], ["one", "theirs", "two"], "x\n")
    assert (
        git(remote.bare, "log", "-1", "--format=%B", branch).strip()
        == "Updated two\n\nRequested-by: olive (schedule nightly)"
    )

    await chat.hears("has failed")
    history = (await chat.command("/history")).splitlines()[1:]
    assert len(set(chat.session_ids())) == 4
    assert f'**pushed**, check passed `{branch}` https://forge.invalid/1 · answer: "Updated two."' in history[1]
    assert await asyncio.to_thread(main, ["report", "--config", str(world.daemon.config_path)]) == 0
    entries = capsys.readouterr().out.split("\n\n")[2:]
    starts = ["FAILED, not pushed", "pushed", "no change", "replied", "pushed"]
    assert [entry[: len(start)] for entry, start in zip(entries, starts, strict=True)] == starts
    assert ("check   failed" in entries[0], "answer  Nothing to update." in entries[2]) == (True, True)

    await night("touch three", "Updated three.")  # a red night opens no second pull request, and its work stays here
    assert (remote.branches, files_on(remote, branch)) == ([branch], ["one", "theirs", "three", "two"])
    (aside,) = git(world.project, "branch", "--list", "--format=%(refname:short)", "*.unpushed-*").split()
    assert git(world.project, "ls-tree", "--name-only", aside, "broken") == "broken\n"

    git(remote.bare, "branch", "-D", branch)  # its pull request was closed
    prune(world, branch)
    (
        Path(git(world.project, "for-each-ref", "--format=%(worktreepath)", f"refs/heads/{branch}").strip()) / "left"
    ).touch()
    await night("touch four", "Updated four.")
    assert (files_on(remote, *remote.branches), pulls.read_text()) == (["four"], "x\nx\n")


async def test_a_new_private_key_is_found_beside_one_that_the_base_has(world, remote):
    keygen = "ssh-keygen -q -t ed25519 -N '' -f"
    await asyncio.to_thread(subprocess.run, f"{keygen} fixture", shell=True, cwd=remote.colleague, check=True)
    remote.push({"replaced": (remote.colleague / "fixture").read_text()})
    chat = await world.start(**ISOLATED)
    work = f"cp fixture copy; {keygen} new; {keygen} other; mv other replaced"
    _, _, prompts = await task(chat, work, bash("rm new replaced"), Say("Removed."))
    assert "`replaced` has a private key" in prompts[1]  # though its first lines are as they were
    assert ("`new` has a private key" in prompts[1], "`copy`" in prompts[1], len(prompts)) == (True, False, 2)


@pytest.mark.parametrize("fixer", ["check", "pre-commit"])
async def test_what_a_fixer_changes_and_passes_is_what_is_pushed(world, remote, fixer):
    fix = "grep -q tidy work || echo tidy > work"
    if fixer == "pre-commit":
        hook(world.project / ".git", fixer, fix)
    chat = await world.start(**ISOLATED, check_command=f"git init -q litter; {fix}")
    outcome, *_ = await task(chat, "echo messy > work", Say("Fine."))
    (branch,) = remote.branches
    assert (outcome, git(remote.bare, "show", f"{branch}:work"), files_on(remote, branch)) == (
        "replied",
        "tidy\n",
        ["work"],
    )


@pytest.mark.parametrize(
    ("work", "mend", "pushed"),
    [
        ("touch broken", "rm broken", []),
        (
            f"mkdir .venv; echo a > .venv/a; touch work; git add .; {COMMIT} commit -qm A",
            "git rm -qr --cached .venv",
            [["work"]],
        ),
    ],
)
async def test_work_that_is_taken_back_is_not_pushed(world, remote, work, mend, pushed):
    chat = await world.start(**ISOLATED, check_command="[ ! -e broken ]")
    outcome, *_ = await task(chat, work, bash(mend), Say("Mended."))
    assert (outcome, [files_on(remote, branch) for branch in remote.branches]) == ("replied", pushed)


async def test_conflict_markers_that_the_model_has_added_are_not_pushed(world, remote):
    chat = await world.start(**ISOLATED)
    await run(chat, "echo mine > notes.txt")
    remote.push({"notes.txt": "theirs\n"})
    prompts = then(world, bash("git add -A"), Say("Resolved."))
    assert (await chat.settled(chat.say("/ship")), remote.branches) == ("failed", [])
    assert "markers of a conflict" in prompts[1]


@pytest.mark.parametrize("case", ["the base's", "a colleague's", "taken off"])
async def test_recovering_from_a_rewrite_undoes_nobody_elses_work(world, remote, case):
    chat = await world.start(**ISOLATED)
    await run(chat, "touch one")
    await chat.command("/ship One")
    (branch,) = remote.branches
    first = git(remote.bare, "rev-parse", branch).strip()
    remote.push_onto(branch, {"theirs": ""}) if case == "a colleague's" else remote.push({"theirs": ""})
    await run(chat, "touch two")
    await chat.command("/ship Two")
    if case == "taken off":
        await run(chat, f"touch three; git add three; {COMMIT} commit -qm Three")
        git(remote.bare, "update-ref", f"refs/heads/{branch}", first)
    else:
        await run(chat, f"git reset -q --hard {first}; touch three")
    before = git(remote.bare, "rev-parse", branch)
    await chat.settled(chat.say("/ship Three"))
    if case == "the base's":
        assert files_on(remote, branch) == ["one", "three"]
    else:
        assert (git(remote.bare, "rev-parse", branch), "has failed" in chat.texts()[-1]) == (before, True)


async def test_a_persons_rebases_are_followed_with_the_open_work(world, remote):
    chat = await world.start(**ISOLATED)
    await run(chat, "touch one")
    await chat.command("/ship One")
    (branch,) = remote.branches
    for name in ("two", "three"):
        await run(chat, f"touch {name}")
        remote.push({f"base-{name}": ""})
        git(remote.colleague, "fetch", "-q")
        git(remote.colleague, "rebase", "-q", "main", f"origin/{branch}")
        git(remote.colleague, "push", "-qf", "origin", f"HEAD:refs/heads/{branch}")
        git(remote.colleague, "checkout", "-q", "main")
    assert "Pushed" in await chat.command("/ship More")
    assert (remote.subjects(branch), files_on(remote, branch)) == (["More", "One"], ["one", "three", "two"])


async def test_a_rebase_is_not_followed_over_unpushed_work_in_a_merge_commit(world, remote):
    chat = await world.start(**ISOLATED)
    await run(chat, "touch one")
    await chat.command("/ship One")
    (branch,) = remote.branches
    remote.push({"theirs": ""})
    await run(chat, f"{COMMIT} merge -q --no-commit origin/main; touch kept; git add .; {COMMIT} commit -qm Merge")
    git(remote.colleague, "fetch", "-q")
    git(remote.colleague, "rebase", "-q", "main", f"origin/{branch}")
    git(remote.colleague, "push", "-qf", "origin", f"HEAD:refs/heads/{branch}")
    assert await run(chat, "ls kept") == "kept"


async def test_a_change_of_mode_alone_does_not_count_as_merged(world, remote):
    chat = await world.start(**ISOLATED)
    await run(chat, "chmod +x notes.txt")
    await chat.command("/ship")
    assert await run(chat, "git branch --show-current") == remote.branches[0]


async def test_nothing_is_left_behind_on_a_merged_branch(world, remote):
    chat = await world.start(**ISOLATED)
    await run(chat, "touch work")
    await chat.command("/ship")
    await run(chat, f"touch deps; git add -f deps; {COMMIT} commit -qm Forced")
    (merged,) = remote.branches
    remote.push({"work": ""})
    remote.push_onto(merged, {"late": ""})
    await chat.command("/ship")
    assert files_on(remote, f"{merged}.part2") == ["deps", "late"]


async def test_a_local_bases_own_commits_are_searched_because_they_go_out_with_the_branch(world, remote):
    commit(world.project, {".env.production": "A=1\n"})
    chat = await world.start(isolation="worktree", approval_mode="auto_accept")
    outcome, said, _ = await task(chat, "touch work")
    assert (outcome, "`.env.production` is a file for secrets" in said, remote.branches) == ("failed", True, [])
