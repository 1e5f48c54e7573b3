"""Tells the tests that start OpenCode, which get the `opencode` marker, from those that `make check` runs."""

import os
import shlex
import tempfile
from pathlib import Path

import pytest

# A test is marked if it uses one of these fixtures, by the folder or file that defines them.
OPENCODE_FIXTURES = {
    "tests/e2e/": "shared_opencode",
    "tests/cli/test_doctor.py": "server",
    "tests/sandbox/test_model.py": "opencode",
    "tests/sandbox/test_proxy.py": "server",
}
# These start it in their own bodies. `@pytest.mark.opencode` on a test does the same.
OPENCODE_TESTS = (
    "tests/acp/test_runtime.py::test_a_session_is_kept",
    "tests/cli/test_doctor.py::test_a_server_with_no_password",
    "tests/cli/test_doctor.py::test_acp_",
    "tests/runtimes/test_registry.py::test_an_os_error_while_restarting",
    "tests/sandbox/test_opencode.py::test_sessions_survive",
    "tests/sandbox/test_opencode.py::test_a_failed_start",
    "tests/tools/test_real_opencode.py",
)
NOT_MARKED = "This test starts OpenCode, so it needs `@pytest.mark.opencode`."

DECOY = pytest.StashKey[Path]()


def starts_opencode(item):
    fixtures = {name for place, name in OPENCODE_FIXTURES.items() if item.nodeid.startswith(place)}
    return bool(fixtures.intersection(item.fixturenames)) or item.nodeid.startswith(OPENCODE_TESTS)


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in filter(starts_opencode, items):
        item.add_marker(pytest.mark.opencode)


def pytest_configure(config):
    """An unmarked test finds this in OpenCode's place. It leaves a trace, because the test may expect a failure."""
    folder = tempfile.TemporaryDirectory(prefix="not-opencode-")
    config.add_cleanup(folder.cleanup)
    decoy = config.stash[DECOY] = Path(folder.name, "opencode")
    trace = shlex.quote(str(decoy.with_name("started")))
    decoy.write_text(f"#!/bin/sh\n: > {trace}\necho {shlex.quote(NOT_MARKED)} >&2\nexit 1\n")
    decoy.chmod(0o755)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """A hook and not a fixture, so that it covers fixtures of every scope."""
    with pytest.MonkeyPatch.context() as patch:
        if not item.get_closest_marker("opencode"):
            patch.setenv("PATH", str(item.config.stash[DECOY].parent), prepend=os.pathsep)
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item):
    yield
    if (trace := item.config.stash[DECOY].with_name("started")).exists():
        trace.unlink()
        pytest.fail(NOT_MARKED, pytrace=False)
