"""The jobs that OpenCode 1 can do for a room's commands."""

from band_opencode.core import jobs
from band_opencode.core.model.addresses import SessionAddress
from band_opencode.core.model.choices import Choices
from band_opencode.core.model.problems import Unsupported
from band_opencode.runtimes.api1 import history, programs, project_commands
from band_opencode.runtimes.api1.session_client import SessionClient
from band_opencode.runtimes.http.client import route


async def perform(client: SessionClient, job: jobs.Job) -> object:
    match job:
        case jobs.ReadCatalog(session):
            return await client.check_afresh(session, Choices())
        case jobs.Choose(session, choices):
            await client.check_afresh(session, choices)  # choices travel with each prompt, so checking them is enough
        case jobs.ReadDiff(session, prompt_id):
            return await history.diff(client.instance(session), session.id, prompt_id)
        case jobs.Undo(session, prompt_id):
            await history.undo(client.instance(session), session.id, prompt_id)
        case jobs.Redo(session):
            await history.redo(client.instance(session), session.id)
        case jobs.Compact(session, model):
            return await history.compact(client.instance(session), session.id, model)
        case jobs.ReadProjectCommands(_, mode):
            return await project_commands.read(client.server.project(await client.room_instance()), mode)
        case jobs.LocateSession(session):
            api, stored = client.server.api, await client.instance(session).get(route("session", session.id))
            return SessionAddress(api.base_url, stored["directory"], session.id, api.username, api.password)
        case jobs.RunProgram(_, argv, directory, timeout_s, environment):
            instance = client.project_instance()
            return await programs.run(instance, argv, timeout_s, directory=directory, environment=environment)
        case _:
            raise Unsupported
    return None
