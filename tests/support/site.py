"""A web server of the test's own, for a confined room to reach or be refused."""

from contextlib import asynccontextmanager

from aiohttp import web


class Site:
    """It serves the files in `folder`. `/go?to=URL` redirects, and `/echo` gives the body back."""

    def __init__(self, folder):
        self.folder, self.requests, self.app = folder, [], web.Application(client_max_size=2**24)
        self.app.router.add_route("*", "/{path:.*}", self._handle)

    @asynccontextmanager
    async def serving(self, tls=None):
        runner = web.AppRunner(self.app, shutdown_timeout=0.1)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
            self.port = runner.addresses[0][1]
            yield self
        finally:
            await runner.cleanup()

    async def _handle(self, request):
        self.requests.append(request)
        if request.path == "/go":
            raise web.HTTPFound(request.query["to"])
        if request.path == "/echo":
            return web.Response(body=await request.read(), content_type="text/plain")
        return web.FileResponse(self.folder / request.path.strip("/"))
