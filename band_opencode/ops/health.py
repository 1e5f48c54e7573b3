"""`/healthz`, `/readyz` and Prometheus `/metrics`. Imported only when the operator asks for them."""

from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from aiohttp import web
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from band_opencode.core.errors import SetupError
from band_opencode.core.status import AgentStatus, DaemonStatus
from band_opencode.ops.metrics import TURN_BUCKETS_S, Metrics
from band_opencode.ops.summary import not_ready

_PREFIX = "band_opencode_"

_AGENT_GAUGES: dict[str, tuple[str, Callable[[AgentStatus], float]]] = {
    "rooms": ("Rooms that the agent is in.", lambda agent: agent.rooms),
    "running_turns": ("Turns in progress.", lambda agent: agent.running),
    "queued_messages": ("Messages waiting for a turn.", lambda agent: agent.queued),
    "open_asks": ("Asks waiting for a person.", lambda agent: agent.asks),
    "outbox_depth": ("Posts that Band has not confirmed.", lambda agent: agent.outbox),
    "cost_today_usd": ("Cost counted against today's budget.", lambda agent: agent.cost_today_usd),
}


@asynccontextmanager
async def serve_health(listen: str, status: Callable[[], DaemonStatus], metrics: Metrics) -> AsyncIterator[None]:
    async def alive(_request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def ready(_request: web.Request) -> web.Response:
        reasons = not_ready(status())
        return web.Response(text="\n".join(reasons or ["ok"]) + "\n", status=503 if reasons else 200)

    async def scrape(_request: web.Request) -> web.Response:
        body = generate_latest(_Snapshot(status(), metrics))
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    app = web.Application()
    app.add_routes([web.get("/healthz", alive), web.get("/readyz", ready), web.get("/metrics", scrape)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    host, _, port = listen.rpartition(":")
    try:
        try:
            await web.TCPSite(runner, host.strip("[]"), int(port)).start()
        except OSError as error:
            raise SetupError(
                f"Cannot listen on {listen}: {error.strerror}. Give this daemon an address of its own, "
                "with health.listen or BAND_OPENCODE_HEALTH_LISTEN."
            ) from None
        yield
    finally:
        await runner.cleanup()


@dataclass
class _Snapshot(Collector):
    status: DaemonStatus
    metrics: Metrics

    def collect(self) -> Iterator[Metric]:
        totals, agents = self.metrics, self.status.agents
        yield _counter("turns", "Turns that ended.", "agent outcome", totals.turns)
        yield _counter("asks", "Asks that were resolved.", "agent kind decision", totals.asks)
        yield _counter("reconnects", "Links that were made again.", "agent link", totals.reconnects)
        yield _counter("tokens", "Model tokens.", "agent direction", totals.tokens)
        yield _counter("cost_usd", "Cost as OpenCode reports it.", "agent", totals.cost_usd)
        yield self._durations()
        for name, (meaning, read) in _AGENT_GAUGES.items():
            yield _gauge(name, meaning, "agent", {agent.name: read(agent) for agent in agents})
        links = {(agent.name, "band"): agent.band == "up" for agent in agents}
        if self.status.opencode != "off":
            links["", "opencode"] = self.status.opencode == "up"
        yield _gauge("link_up", "1 while the link is connected.", "agent link", links)
        started = {self.status.version: self.status.started_at}
        yield _gauge("start_time_seconds", "When the daemon started.", "version", started)

    def _durations(self) -> Metric:
        family = HistogramMetricFamily(f"{_PREFIX}turn_duration_seconds", "How long turns took.", labels=["agent"])
        for agent, counts in self.metrics.turns_by_bucket.items():
            so_far = accumulate(counts[bound] for bound in TURN_BUCKETS_S)
            buckets = list(zip(map(floatToGoString, TURN_BUCKETS_S), so_far, strict=True))
            family.add_metric([agent], buckets, self.metrics.turn_seconds[agent])
        return family


def _counter(name: str, meaning: str, labels: str, samples: Mapping[Any, float]) -> Metric:
    return _filled(CounterMetricFamily(_PREFIX + name, meaning, labels=labels.split()), samples)


def _gauge(name: str, meaning: str, labels: str, samples: Mapping[Any, float]) -> Metric:
    return _filled(GaugeMetricFamily(_PREFIX + name, meaning, labels=labels.split()), samples)


def _filled(family: CounterMetricFamily | GaugeMetricFamily, samples: Mapping[Any, float]) -> Metric:
    for labels, value in samples.items():
        family.add_metric([labels] if isinstance(labels, str) else labels, value)
    return family
