import pytest

from band_opencode.core import findings
from band_opencode.core.secrets import Secrets

TOKEN = "ghp_" + "a1B2" * 9


@pytest.mark.parametrize(
    ("path", "text", "expected"),
    [
        ("app.py", f'token = "{TOKEN}"', ["a GitHub token"]),
        ("examples/app.py", TOKEN, ["a GitHub token"]),
        ("email_template.py", TOKEN, ["a GitHub token"]),
        ("config.example.toml", TOKEN, []),
        (".env.sample", f"{TOKEN} our-own-secret", ["a secret that I know"]),
        ("notes.md", "AKIA" + "IOSFODNN7EXAMPLE and ghp_" + "x" * 36, []),
        ("notes.md", "a task-" + "a1B2" * 12, []),
        ("key", "-----BEGIN RSA " + "PRIVATE KEY-----\n+" + "a1B2" * 16, ["a private key"]),
        ("parser.py", 'if line == "-----BEGIN RSA ' + 'PRIVATE KEY-----":', []),
    ],
)
def test_secrets_are_known_by_value_or_by_shape(path, text, expected):
    assert [what for what, _ in findings.secrets_in(path, text, Secrets(["our-own-secret"]))] == expected


@pytest.mark.parametrize(
    ("path", "folder"),
    [
        ("web/node_modules/a/node_modules/b.js", "web/node_modules/"),
        ("env/pyvenv.cfg", "env/"),
        ("docs/node_modules.md", None),
        ("node_modules", None),
    ],
)
def test_an_installed_folder_is_the_outermost(path, folder):
    assert findings.installed_folder_of(path) == folder


@pytest.mark.parametrize(("body", "expected"), [("+" + "a1B2" * 16, ["a private key"]), (" " + "a1B2" * 16, [])])
def test_a_patchs_old_lines_count_only_as_the_start_of_a_new_key(body, expected):
    patch = f" {TOKEN}\n -----BEGIN RSA " + f"PRIVATE KEY-----\n{body}\n -----END\n+more\n"
    assert [what for what, _ in findings.secrets_in("a", findings.new_text_in(patch), Secrets())] == expected


def test_ci_definitions():
    paths = [".github/workflows/a.yml", ".gitlab-ci.yml", "ci/Jenkinsfile", ".github/CODEOWNERS", "docs/.circleci/a"]
    assert list(map(findings.is_ci_definition, paths)) == [True, True, True, False, False]
