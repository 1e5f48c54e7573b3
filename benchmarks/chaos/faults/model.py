"""Faults of the model's provider."""

from random import Random

from benchmarks.chaos.stage import Stage


async def make_the_provider_refuse(stage: Stage, random: Random) -> None:
    stage.provider_refusals = random.randint(1, 3)
