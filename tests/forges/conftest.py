import httpx
import pytest

from band_opencode.forges.api import Api
from band_opencode.forges.repositories import KINDS


@pytest.fixture
async def connect():
    """Gives the bridge's client for a site."""
    async with httpx.AsyncClient(trust_env=False) as client:

        def connect(site, token=None):
            api_url, repository_class = KINDS[site.kind]
            return repository_class(Api(client, api_url(site.url), token or site.token), site.name)

        yield connect
