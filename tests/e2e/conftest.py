import pytest

from tests.support.world import World


@pytest.fixture
def runtime():
    """Tests marked `both_runtimes` run on `acp` too, and those marked `both_versions` on OpenCode 2."""
    return "serve"


@pytest.fixture
async def world(tmp_path, model, shared_opencode, runtime):
    async with World(tmp_path, model, shared_opencode, runtime) as world:
        yield world


def pytest_generate_tests(metafunc):
    markers = {"acp": "both_runtimes", "serve2": "both_versions"}
    if others := [name for name, marker in markers.items() if metafunc.definition.get_closest_marker(marker)]:
        metafunc.parametrize("runtime", ["serve", *others])
