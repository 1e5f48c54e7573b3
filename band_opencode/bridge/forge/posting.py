"""Sends each room's forge outbox. It looks before it posts, so a post whose answer was lost is not made twice."""

import asyncio
from contextlib import suppress
from hashlib import sha256
from typing import NoReturn

from band_opencode.bridge.driver import RoomDriver
from band_opencode.bridge.forge.link import Link
from band_opencode.core.events import PostedToForge
from band_opencode.core.forge import outbox, wording
from band_opencode.core.model.following import ForgePost, Publication, Reply
from band_opencode.core.model.forge import PullRequest
from band_opencode.core.model.problems import Problem
from band_opencode.forges.api import ForgeDown, ForgeRefused, TokenRefused
from band_opencode.forges.protocol import Repository

QUICK_WAITS_S = (1, 3)  # even a refusal gets these tries, since a forge can take a moment to see a pushed branch


async def keep_posting(link: Link) -> NoReturn:
    has_posts = link.services.forge_has_posts
    while True:
        has_posts.clear()
        await link.services.journal.sync()
        troubles = {}
        for driver in link.drivers:
            try:
                await _send_outbox(link, driver)
            except Problem as problem:
                troubles[driver.room.id] = str(problem)
        link.report("posting", troubles)
        with suppress(TimeoutError):
            await asyncio.wait_for(has_posts.wait(), link.forge.table.poll_s if troubles else None)


async def _send_outbox(link: Link, driver: RoomDriver) -> None:
    """Raises `Problem` if the rest has to wait."""
    for post in list(driver.room.state.forge_outbox):
        if post not in driver.room.state.forge_outbox:  # it has been withdrawn or reworded meanwhile
            continue
        try:
            event = PostedToForge(post, await _send_with_quick_tries(link.forge.repository(post.remote), post))
        except (ForgeDown, TokenRefused):
            raise
        except Problem as problem:
            if problem.code == "403" and isinstance(post, Publication):
                raise  # the operator can give the token more rights
            event = PostedToForge(post, refusal=str(problem))
        driver.tell(event)


async def _send_with_quick_tries(repository: Repository, post: ForgePost) -> PullRequest | None:
    for wait_s in QUICK_WAITS_S:
        with suppress(ForgeDown, ForgeRefused):
            return await _send(repository, post)
        await asyncio.sleep(wait_s)
    return await _send(repository, post)


async def _send(repository: Repository, post: ForgePost) -> PullRequest | None:
    if isinstance(post, Publication):
        return await _publish(repository, post)
    await _reply(repository, post)
    return None


async def _publish(repository: Repository, post: Publication) -> PullRequest:
    pulls = await repository.pull_requests_from(post.branch)
    text = wording.marked(post.text, post.commit)
    if pull := next((each for each in pulls if each.state == "open"), None):
        title = post.title if post.is_new_title else pull.title
        body = pull.body if wording.mark(post.commit) in pull.body else wording.body_with(pull.body, text)
        is_as_wanted = (title, body) == (pull.title, pull.body)
        return pull if is_as_wanted else await repository.edit_pull_request(pull.number, title, body)
    for pull in pulls:
        if outbox.has_this_push(pull, post) or pull.number in post.instead_of_a_new_one:
            return pull
    _, base = post.base
    return await repository.open_pull_request(post.branch, base, post.title, text)


async def _reply(repository: Repository, post: Reply) -> None:
    key = sha256(post.request_id.encode()).hexdigest()[:16]
    account, posted = await repository.account(), await repository.feedback(post.number)
    if not any(each.author == account and wording.mark(key) in each.text for each in posted):
        await repository.comment(post.number, wording.marked(post.text, key))
