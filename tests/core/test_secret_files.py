import pytest

from band_opencode.core import secret_files, secrets
from band_opencode.core.model.observations import ToolUse
from band_opencode.core.secret_files import HIDDEN


@pytest.mark.parametrize(
    "path", [".env", "web/.env.production", "prod.env", "/h/.aws/credentials", "id_rsa", "tls.key", "secrets.yaml"]
)
def test_files_that_hold_secrets(path):
    assert secret_files.is_secret(path)


@pytest.mark.parametrize("path", [".env~", ".env copy", ".env_backup"])
def test_a_copy_holds_them_too(path):
    assert secret_files.is_secret(path)


@pytest.mark.parametrize(
    "path", [".env.example", ".env.local.sample", ".env/bin/python", ".venv", "id_rsa.pub", "secrets.py", "process.env"]
)
def test_files_that_do_not(path):
    use = ToolUse("id", "call", "read", {"filePath": path}, output="text")
    assert (secret_files.is_secret(path), secret_files.screened(use)) == (False, (use, ""))


def test_only_what_looks_like_a_secret_is_masked_elsewhere_and_never_shell_syntax():
    content = """
        NODE_ENV=production
        DB_PASSWORD=postgres
        KEY_FILE=/etc/tls/site
        export API_KEY="sk-live-1234"
        URL=postgres://app:Hunter2Hunter2@db/app
        "token": "in-json-567",
        PASS='first-part > second-part'
        MIIEvQIBADANBgkqhkiG9w0BAQEFAASC
    """
    assert set(secret_files.values_in(content)) == {
        *("sk-live-1234", "Hunter2Hunter2", "in-json-567", "first-part", "second-part"),
        "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC",
    }


def test_a_patch_hides_only_the_files_that_hold_secrets():
    plain = "--- a/app.py\n+++ b/app.py\n@@ -1 +1 @@\n-A=1\n+A=2\n"
    secret = "--- a/.env\n+++ /dev/null\n@@ -1,2 +0,0 @@ PIN=1\n-PIN=2\n--- a dashed line\n"
    hidden = "--- a/.env\n+++ /dev/null\n@@ -1,2 +0,0 @@\n-PIN=[hidden]\n-[hidden]\n"
    assert secret_files.screened_patch(plain + secret + plain)[0] == plain + hidden + plain


def test_apply_patch_and_a_failed_edit_show_no_content():
    patch = "*** Begin Patch\n*** Update File: .env\n@@ PIN=1\n-PIN=2\n*** Add File: a\n+text\n*** End Patch"
    shown, _ = secret_files.screened(ToolUse("id", "call", "apply_patch", {"patchText": patch}))
    assert shown.arguments["patchText"] == patch.replace("@@ PIN=1\n-PIN=2", "@@\n-PIN=[hidden]")
    edit = ToolUse("id", "call", "edit", {"filePath": ".env", "oldString": "PIN=1"}, output="No PIN=1", failed=True)
    shown, _ = secret_files.screened(edit)
    assert (shown.arguments, shown.output) == ({"filePath": ".env", "oldString": HIDDEN}, HIDDEN)


def test_found_values_push_out_only_each_other(monkeypatch):
    monkeypatch.setattr(secrets, "MAX_FOUND", 1)
    known = secrets.Secrets(["the-band-key"])
    known.add_found(["first-value", "second-value"])
    assert known.mask("the-band-key first-value second-value") == "[secret] first-value [secret]"
