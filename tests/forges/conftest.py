import httpx
import pytest

from band_opencode.forges.api import Api


@pytest.fixture
async def connect():
    """Gives the bridge's client for a site."""
    async with httpx.AsyncClient(trust_env=False) as client:

        def connect(site, token=None):
            import importlib

            module = importlib.import_module(f"band_opencode.forges.{site.kind}")
            kind = getattr(module, {"gitea": "Gitea", "github": "GitHub", "gitlab": "GitLab"}[site.kind])
            return kind(Api(client, module.api_url(site.url), token or site.token), site.name)

        yield connect
