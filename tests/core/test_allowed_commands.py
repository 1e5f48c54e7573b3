from dataclasses import replace

import pytest

from band_opencode.core.asks.grants import Grant, grants_for, is_allowed, is_granted
from band_opencode.core.asks.types import Permission

ALLOWED = ["git diff *", "git log *", "git show *", "git status *", "make -C /srv/project test"]


def asked(line, *parts):
    return Permission("per_1", "bash", parts or (line,), detail=line, topic="command")


@pytest.mark.parametrize(
    "line",
    [
        "git diff",
        "git diff origin/main...HEAD -- src/main.py '*.md'",
        "git diff HEAD~2 HEAD@{1} --stat",
        "git log --oneline --format='%h $ %s' main..HEAD",
        'git show "HEAD^:a file.txt"',
        "git status --short 2>/dev/null",
        "git diff --output-indicator-new=+ --no-ext-diff",
        "make -C /srv/project test",
    ],
)
def test_plain_uses_are_allowed(line):
    assert is_allowed(asked(line), ALLOWED)


@pytest.mark.parametrize(
    "arguments",
    [
        *("--output=f", "--output f", "--outp=f", "'--output=f'", '--out""put=f', r"\--output=f", "--out\\\nput=f"),
        *("$EMPTY--output=f", '"$OPTION"', "--out{put=f,}", "*", "--outpu?=f", "$'--output=f'"),
        *("--no-index a b", "--ext-diff", ".env /dev/null", "../other/a b", "a/../../b c", "~/a b", "-O/a"),
        *("> f", ">> f", "$(touch f)", "`touch f`", '"$(touch f)"', "<(touch f)", "; touch f", "| tee f", "\ntouch f"),
    ],
)
def test_an_argument_that_could_write_run_or_read_elsewhere_is_not(arguments):
    assert not is_allowed(asked(f"git diff {arguments}"), ALLOWED)
    assert not is_granted(asked(f"git diff {arguments}"), [Grant("bash", "git diff *", topic="command")])


def test_always_keeps_a_look_at_git_plain_and_takes_any_argument_elsewhere():
    grants = [Grant("bash", "git diff *", topic="command"), Grant("bash", "pytest *", topic="command")]
    assert is_granted(asked("git diff HEAD~2 --stat"), grants)
    assert is_granted(asked("pytest /srv/project/tests/*.py"), grants)
    assert not grants_for(replace(asked("git diff --output=f"), always=("git diff *",)))


def test_every_part_of_a_line_must_be_allowed():
    assert is_allowed(asked("git status && git diff", "git status", "git diff"), ALLOWED)
    for second in ("git push", "git difftool", "git log --output=f", "GIT_EXTERNAL_DIFF=x git diff"):
        assert not is_allowed(asked(f"git status; {second}", "git status", second), ALLOWED)
    assert not is_allowed(asked("git diff > f", "git diff"), ALLOWED)
