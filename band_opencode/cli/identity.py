"""Asks Band whose key this is. It opens no socket, which would disconnect a running daemon."""

from band_opencode.band.errors import BandError, KeyRefused, Refused
from band_opencode.band.http import open_session
from band_opencode.band.rest import BandRest
from band_opencode.core.errors import SetupError
from band_opencode.core.model.chat import Identity
from band_opencode.settings import AgentSettings, Settings


async def identify(settings: Settings, agent: AgentSettings) -> Identity:
    url = settings.band.rest_url
    try:
        async with open_session() as session:
            identity = await BandRest(session, url, agent.api_key.get_secret_value()).me()
    except KeyRefused:
        raise SetupError(f"{url} refused the key. Copy the agent's API key from Band again.") from None
    except BandError as error:
        forbidden = isinstance(error, Refused) and error.status == 403
        fix = "Use an agent's key, not a person's" if forbidden else f"Check the network and the address, {url}"
        raise SetupError(f"{str(error).rstrip('.')}. {fix}.") from None
    if agent.agent_id and agent.agent_id != identity.person.id.lower():
        raise SetupError(
            f"The key is that of @{identity.person.label}, whose id is {identity.person.id}. Fix agent_id or the key."
        )
    return identity
