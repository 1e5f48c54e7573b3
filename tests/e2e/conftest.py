import pytest

from band_opencode.sandbox.model import Say, ScriptedModel
from band_opencode.sandbox.opencode import OpenCodeServer
from tests.support.world import World


@pytest.fixture(scope="session")
async def model():
    async with ScriptedModel() as model:
        yield model


@pytest.fixture(scope="session")
async def shared_opencode(model, tmp_path_factory):
    """Returns a function, so that the server starts only if a test needs it."""
    server = OpenCodeServer(tmp_path_factory.mktemp("opencode"), model.base_url)

    async def started():
        await server.start()
        return server

    yield started
    await server.stop()


@pytest.fixture
def runtime():
    """Tests marked `both_runtimes` run on `acp` too, and those marked `both_versions` on OpenCode 2."""
    return "serve"


@pytest.fixture
async def world(tmp_path, model, shared_opencode, runtime):
    model.fallback, model.usage = Say("ok"), (100, 10)
    model.requests.clear()
    async with World(tmp_path, model, shared_opencode, runtime) as world:
        yield world


def pytest_generate_tests(metafunc):
    markers = {"acp": "both_runtimes", "serve2": "both_versions"}
    if others := [name for name, marker in markers.items() if metafunc.definition.get_closest_marker(marker)]:
        metafunc.parametrize("runtime", ["serve", *others])
