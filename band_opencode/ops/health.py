"""`/healthz`, `/readyz` and Prometheus `/metrics`. Imported only when the operator asks for them."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import structlog
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from band_opencode.core.status import DaemonStatus
from band_opencode.net.hosting import serving
from band_opencode.net.listening import listen_at
from band_opencode.ops.metrics import Metrics
from band_opencode.ops.summary import not_ready

log = structlog.get_logger()


@asynccontextmanager
async def serve_health(listen: str, status: Callable[[], DaemonStatus], metrics: Metrics) -> AsyncIterator[None]:
    async with serving(_app(status, metrics), *listen_at(listen, "health.listen or BAND_OPENCODE_HEALTH_LISTEN")):
        yield


def _app(status: Callable[[], DaemonStatus], metrics: Metrics) -> Starlette:
    async def alive(_request: Request) -> Response:
        return PlainTextResponse("ok\n")

    async def ready(_request: Request) -> Response:
        reasons = not_ready(status())
        return PlainTextResponse("\n".join(reasons or ["ok"]) + "\n", 503 if reasons else 200)

    async def scrape(_request: Request) -> Response:
        return Response(metrics.render(status()), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def failed(_request: Request, error: Exception) -> Response:
        log.error("a health request failed", exc_info=error)
        return PlainTextResponse("Internal Server Error\n", 500)

    routes = [Route("/healthz", alive), Route("/readyz", ready), Route("/metrics", scrape)]
    app = Starlette(routes=routes, exception_handlers={Exception: failed})
    app.router.redirect_slashes = False
    return app
