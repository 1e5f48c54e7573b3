"""Tells the tests that start OpenCode, which get the `opencode` marker, from those that `make check` runs.

An OpenCode takes seconds to start, so each worker has one that tests share.
"""

import gc
import os
import shlex
import tempfile
from pathlib import Path

import pytest

from band_opencode.standins import opencode
from band_opencode.standins.model import Say, ScriptedModel
from band_opencode.standins.opencode import OpenCodeServer
from tests.support.forges.gitea import GiteaServer, GiteaSite
from tests.support.forges.github import GitHubSite
from tests.support.forges.gitlab import GitLabSite

# A test is marked if it uses `shared_opencode`, or is one of these. `@pytest.mark.opencode` does the same.
OPENCODE_TESTS = (
    "tests/opencode/acp/test_runtime.py::test_a_session_is_kept",
    "tests/cli/test_doctor.py::test_a_server_with_no_password",
    "tests/cli/test_doctor.py::test_acp_",
    "tests/opencode/test_registry.py::test_an_os_error_while_restarting",
    "tests/standins/test_opencode.py::test_sessions_survive",
    "tests/standins/test_opencode.py::test_a_failed_start",
)
NOT_MARKED = "This test starts OpenCode, so it needs `@pytest.mark.opencode`."

DECOY = pytest.StashKey[Path]()


# A test's OpenCode ends before optimising its code or collecting its garbage pays off. This saves a sixth of its CPU.
_JAVASCRIPT_ENGINE = {"useDFGJIT": "0", "useConcurrentGC": "0", "numberOfGCMarkers": "1", "largeHeapSize": "500000000"}
opencode.SWITCHES |= {f"BUN_JSC_{name}": value for name, value in _JAVASCRIPT_ENGINE.items()}

gc.set_threshold(20_000)  # at the default, collecting garbage takes much of the time of importing the tests


@pytest.fixture(scope="session")
async def shared_model():
    async with ScriptedModel() as model:
        yield model


@pytest.fixture
def model(shared_model):
    """The shared server's model, as new."""
    shared_model.fallback, shared_model.usage = Say("ok"), (100, 10)
    shared_model.requests.clear()
    return shared_model


@pytest.fixture(scope="session")
async def shared_opencode(shared_model, tmp_path_factory):
    """Returns a function, so that the server starts only if a test needs it."""
    server = OpenCodeServer(tmp_path_factory.mktemp("opencode"), shared_model.base_url)

    async def started():
        await server.start()
        return server

    yield started
    await server.stop()


@pytest.fixture
async def shared_server(shared_opencode):
    """For a test without a `world`. It should work in a directory of its own."""
    server = await shared_opencode()
    yield server
    async with server.client() as client:
        await client.post("/global/dispose")  # each directory holds memory


@pytest.fixture(scope="session")
async def gitea(tmp_path_factory):
    async with GiteaServer(tmp_path_factory.mktemp("gitea")) as server:
        yield server


@pytest.fixture
async def gitea_site(gitea, tmp_path):
    async with GiteaSite(tmp_path, gitea) as site:
        yield site


@pytest.fixture
async def gitlab_site(tmp_path):
    async with GitLabSite(tmp_path) as site:
        yield site


@pytest.fixture
async def github_site(tmp_path):
    async with GitHubSite(tmp_path) as site:
        yield site


@pytest.fixture(params=["gitea", "github", "gitlab"])
def site(request):
    """A repository on each kind of forge."""
    return request.getfixturevalue(f"{request.param}_site")


def starts_opencode(item):
    return "shared_opencode" in item.fixturenames or item.nodeid.startswith(OPENCODE_TESTS)


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in filter(starts_opencode, items):
        item.add_marker(pytest.mark.opencode)
    gc.freeze()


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
