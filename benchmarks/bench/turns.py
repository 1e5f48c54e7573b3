"""A turn that does not get its answer fails the run, however fast it was."""


class NoReply(Exception):
    pass


async def ask(band, room, sender, agent, text, expected, timeout=300):
    """The message and its reply, once the message is settled."""
    start = len(room.rows)
    row = band.say(room, sender, text, [agent])
    await band.until(lambda: band.status(row, agent) in ("processed", "failed"), timeout=timeout)
    posts = [posted for posted in room.rows[start:] if posted.sender is agent and posted.type in ("text", "error")]
    replies = [posted for posted in posts if posted.type == "text" and posted.text == expected]
    if band.status(row, agent) == "failed" or len(replies) != 1 or any(posted.type == "error" for posted in posts):
        raise NoReply(f"Expected {expected[:40]!r} once, and got {[posted.text[:200] for posted in posts]}")
    return row, replies[0]
