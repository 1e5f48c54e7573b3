"""`senders.py ADDRESS SECONDS TOKEN...`: one sender for each token floods a webhook. Prints a count of the answers.

It is a process of its own, so that it does not slow the stand-ins whose turns are being timed.
"""

import asyncio
import json
import sys
from collections import Counter
from contextlib import closing, suppress

BODY = json.dumps({"log": "x" * 20_000})  # about the size of a CI run's event


async def keep_delivering(address, token, answers):
    head = f"POST /hooks/agent0/ci HTTP/1.1\r\nHost: {address}\r\nAuthorization: Bearer {token}\r\n"
    while True:
        reader, writer = await asyncio.open_connection(*address.split(":"))
        with closing(writer), suppress(ConnectionError):
            writer.write(f"{head}Content-Length: {len(BODY)}\r\n\r\n{BODY}".encode())
            if status_line := await reader.readline():
                answers[status_line.split()[1].decode()] += 1


async def main(address, seconds, *tokens):
    answers = Counter()
    with suppress(TimeoutError):
        async with asyncio.timeout(float(seconds)):
            await asyncio.gather(*(keep_delivering(address, token, answers) for token in tokens))
    print(json.dumps(answers, sort_keys=True))


asyncio.run(main(*sys.argv[1:]))
