"""A world whose project is a clone of a site's repository, and whose agent has that forge."""

from tests.support.forges.site import LABEL, eventually
from tests.support.remote import ISOLATED
from tests.support.world import git


def connect(world, site, **table):
    """Gives the agent's keys."""
    git(world.folder, "clone", "-q", site.remote, world.project)
    (token_file := world.folder / "forge.token").write_text(f"{site.token}\n")
    forge = {"token_file": token_file, "kind": site.kind, "url": site.url, "poll_s": 1}
    return ISOLATED | {"forge": forge | {"label": LABEL, "room": world.chat.id} | table}


def script(world, *steps):
    """What the model does about the next requests, which have no script in their text."""
    remaining = list(steps)
    world.model.fallback = lambda request: remaining.pop(0)
    return remaining


async def pushed_after(site, branch, commit):
    async def tip():
        return site.tip(branch)

    return await eventually(tip, lambda found: found != commit)


async def polls(site, count=2):
    """Waits until the bridge has polled that many more times. Each poll ends by listing the labelled issues."""

    async def so_far():
        return sum(request.path.endswith("/issues") and request.method == "GET" for request in site.faults.requests)

    wanted = await so_far() + count
    await eventually(so_far, lambda found: found >= wanted)
