"""Records messages.json: what the real OpenCode stores for each way in which a prompt can go.

With `opencode` on PATH, from the repository's root:

    python -m tests.opencode.transcripts.record

Each function in `CASES` gives one list of messages. The scratch folder becomes /srv/example, and the keys in
`LEFT_OUT` are dropped. Nothing else is changed.
"""

import asyncio
import json
import tempfile
from pathlib import Path

from band_opencode.standins.model import Call, Calls, Fail, Gate, Say, ScriptedModel
from tests.support.world import PATIENCE_S, World, bash

RECORDING = Path(__file__).with_name("messages.json")
LEFT_OUT = {"system", "path", "sessionID", "messageID", "responseHeaders"}
ORDINARY_USAGE = (100, 10)
FULL_CONTEXT = (199_000, 10)


class Session:
    def __init__(self, world, id):
        self.world, self.id = world, id

    async def post(self, action, body=None):
        return await self.world.api("POST", f"/session/{self.id}/{action}", body)

    async def messages(self):
        return await self.world.api("GET", f"/session/{self.id}/message")

    async def run(self, *steps, **options):
        """Returns when the run has ended."""
        await self.post("message", {"parts": [{"type": "text", "text": self.world.model.script(*steps)}], **options})

    def start(self, *steps):
        return asyncio.create_task(self.run(*steps))

    async def ask_for(self, permission):
        rule = {"permission": permission, "pattern": "*", "action": "ask"}
        await self.world.api("PATCH", f"/session/{self.id}", {"permission": [rule]})

    async def first_ask(self, kind):
        async with asyncio.timeout(PATIENCE_S):
            while True:
                for ask in await self.world.api("GET", f"/{kind}"):
                    if ask["sessionID"] == self.id:
                        return ask["id"]
                await asyncio.sleep(0.05)

    async def reject(self, **feedback):
        ask_id = await self.first_ask("permission")
        await self.world.api("POST", f"/permission/{ask_id}/reply", {"reply": "reject", **feedback})

    async def start_endless_command(self):
        started = self.world.project / "started"
        started.unlink(missing_ok=True)
        running = self.start(bash("true"), bash("touch started; sleep 600"))
        await self.world.until(started.exists)
        return running

    def reporting(self, usage, step):
        def report(request):
            self.world.model.usage = usage
            return step

        return report


async def plain_answer(session):
    await session.run(Say("\n    indented\nand plain \n"))


async def reasoning(session):
    smart = {"providerID": "scripted", "modelID": "smart"}
    await session.run(Say("Four.", reasoning="Two and two."), model=smart, variant="high", agent="plan")


async def tool_steps(session):
    echo = Call("bash", {"command": "echo hi", "description": "a command"}, text="Let me look.")
    await session.run(echo, Call("read", {"filePath": "missing.txt"}), Say("Done."))


async def band_tool(session):
    chat = session.world.chat
    await chat.ask("hello", Call("band_get_participants", {"chat_id": chat.id}), Say("Four of us."))
    [session.id] = chat.session_ids()


async def provider_error(session):
    await session.run(bash("true"), Fail(400, "No such parameter"))


async def content_filter(session):
    await session.run(Say("The first half", finish="content_filter"))


async def length(session):
    await session.run(Say("The first half", finish="length"))


async def aborted_mid_answer(session):
    gate = Gate()
    running = session.start(gate)
    await session.world.model.until(lambda: gate.reached)
    await session.post("abort")
    await running


async def aborted_mid_tool(session):
    running = await session.start_endless_command()
    await session.post("abort")
    await running


async def bare_reject(session):
    await session.ask_for("bash")
    await asyncio.gather(session.run(bash("true")), session.reject())


async def reject_with_feedback(session):
    await session.ask_for("bash")
    await asyncio.gather(session.run(bash("true"), Say("I went without.")), session.reject(message="Not today"))


async def rejected_doom_loop(session):
    await session.ask_for("doom_loop")
    await asyncio.gather(session.run(Calls(*[bash("true")] * 3)), session.reject())


async def dismissed_question(session):
    query = {"question": "Which?", "header": "Pick", "options": [{"label": "red", "description": "Red"}]}
    running = session.start(Call("question", {"questions": [query]}))
    await session.world.api("POST", f"/question/{await session.first_ask('question')}/reject")
    await running


async def never_run(session):
    await session.run(Say("Unsaid."), noReply=True)


async def compaction_between_steps(session):
    session.world.model.fallback = session.reporting(ORDINARY_USAGE, Say("The real answer."))
    await session.run(session.reporting(FULL_CONTEXT, bash("true")))


async def compaction_after_answer(session):
    session.world.model.fallback = session.reporting(ORDINARY_USAGE, Say("Nothing is left to do."))
    await session.run(session.reporting(FULL_CONTEXT, Say("The real answer.")))


async def compaction_on_request(session):
    await session.run(Say("The real answer."))
    await session.post("summarize", {"providerID": "scripted", "modelID": "smart"})


async def another_prompt_after_ours(session):
    await session.run(bash("true"), Say("Ours."))
    await session.run(Say("Theirs."), agent="plan")


async def subagents(session):
    def task(answer):
        prompt = session.world.model.script(Say(answer))
        return Call("task", {"description": "a task", "subagent_type": "general", "prompt": prompt})

    await session.run(Calls(task("One."), task("Two.")), bash("true"), Say("Both are back."))


async def killed_mid_tool(session):
    running = await session.start_endless_command()
    await session.world.opencode.kill()
    await asyncio.gather(running, return_exceptions=True)
    await session.world.opencode.start()


CASES = (
    plain_answer,
    reasoning,
    tool_steps,
    band_tool,
    provider_error,
    content_filter,
    length,
    aborted_mid_answer,
    aborted_mid_tool,
    bare_reject,
    reject_with_feedback,
    rejected_doom_loop,
    dismissed_question,
    never_run,
    compaction_between_steps,
    compaction_after_answer,
    compaction_on_request,
    another_prompt_after_ours,
    subagents,
    killed_mid_tool,
)


def one_line(message):
    def trim(fields):
        return {key: value for key, value in fields.items() if key not in LEFT_OUT}

    return json.dumps(json.loads(json.dumps(message), object_hook=trim), separators=(",", ":"))


async def record(folder):
    entries = []
    async with ScriptedModel() as model, World(folder, model, None, "serve") as world:
        await world.start(own_opencode=True)
        version = (await world.api("GET", "/global/health"))["version"]
        entries.append(f'"opencode_version": "{version}"')
        for case in CASES:
            model.usage, model.fallback = ORDINARY_USAGE, Say("ok")
            session = Session(world, (await world.api("POST", "/session", {"title": case.__name__}))["id"])
            await case(session)
            lines = ",\n".join(map(one_line, await session.messages()))
            entries.append(f'"{case.__name__}": [\n{lines}\n]')
    return ("{\n" + ",\n".join(entries) + "\n}\n").replace(str(folder), "/srv/example")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        RECORDING.write_text(asyncio.run(record(Path(scratch).resolve())), "utf-8")
