"""Band's own adapter, through its public API. This runs in a venv of its own, with its settings as JSON on stdin."""

import asyncio
import json
import logging
import sys

from band import Agent
from band.adapters.opencode import OpencodeAdapter, OpencodeAdapterConfig


async def main(settings):
    config = OpencodeAdapterConfig(**settings["adapter"])
    agents = [
        Agent.create(adapter=OpencodeAdapter(config), agent_id=agent_id, api_key=key, **settings["band"])
        for agent_id, key in settings["agents"].items()
    ]
    await asyncio.gather(*(agent.run() for agent in agents))


if __name__ == "__main__":
    logging.basicConfig(level=logging.WARNING)  # or its MCP library logs every HTTP request
    asyncio.run(main(json.load(sys.stdin)))
