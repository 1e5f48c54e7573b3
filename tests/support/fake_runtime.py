"""OpenCode in memory, for tests of the bridge. `tests/opencode/test_contract.py` holds it to what the real one does.

It plays the scripted model's scripts with `bash` (which really runs), `write`, `task`, `question`, `todowrite` and
the agent's own tools. It has no images or config, and it tracks no files, like OpenCode outside git.
"""

import asyncio
import contextvars
import json
import os
import signal
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from uuid import uuid4

from band_opencode.core import jobs
from band_opencode.core.asks.types import Option, Permission, PermissionAnswer, Query, Question
from band_opencode.core.effects import Prompt
from band_opencode.core.events import ForeignPrompt, Hint, Progressed
from band_opencode.core.model import attachments
from band_opencode.core.model.choices import Catalog, Choices, Model
from band_opencode.core.model.observations import FilesChanged, Observation, Progress, Retry, Step, Thought, ToolUse
from band_opencode.core.model.problems import SessionBusy, SessionGone, Unreachable, Unsupported
from band_opencode.core.model.usage import Usage
from band_opencode.core.state import Session
from band_opencode.opencode.process import programs
from band_opencode.opencode.v1.failures import describe
from band_opencode.standins.model import Calls, Fail, ModelRequest, Say

CONTEXT_LIMIT = 200_000
DEFAULT_MODEL = "scripted/basic"
MODELS = {
    "scripted/basic": Model(context_limit=CONTEXT_LIMIT),
    "scripted/smart": Model(("low", "high"), ("image", "pdf"), CONTEXT_LIMIT),
}
CATALOG = Catalog(MODELS, ("build", "plan"), DEFAULT_MODEL, DEFAULT_MODEL)
PRICES = {"scripted/basic": (1, 2), "scripted/smart": (5, 25)}  # dollars for a million tokens in, and out


def new_id(prefix):
    """Later ids sort later, as OpenCode's do."""
    return f"{prefix}_{time.time_ns()}{uuid4().hex[:8]}"


def directory_of(context):
    return (context.worktree() or context.policy).directory


def refusal(answer):
    return describe({"name": "APIError", "data": {"statusCode": answer.status, "message": answer.message}})


class ToolFailed(Exception):
    """Its text is the tool's result."""


class ToolDeclined(ToolFailed):
    pass


class FakeOpenCode:
    """Outlives the bridge, as a shared server does. `runtime` is its `RuntimeFactory`."""

    def __init__(self, model):
        self.model = model
        self.sessions = {}
        self.toolboxes = {}  # by token, while a bridge serves them
        self.environment = {"PATH": os.environ["PATH"]}  # of the programs that the bridge has it run
        self.is_down = False
        self.prompts_to_lose = 0  # so many are accepted and never run

    def runtime(self, context):
        return FakeRuntime(self, context)

    @property
    def busy_sessions(self):
        return [session for session in self.sessions.values() if session.running]

    async def interrupt(self):
        """Cut every run short, as a restart does."""
        await asyncio.gather(*(session.running.stop() for session in self.busy_sessions))

    def create_session(self):
        session = FakeSession(self)
        self.sessions[session.id] = session
        return session

    def usage(self, model):
        (tokens_in, tokens_out), (price_in, price_out) = self.model.usage, PRICES[model]
        return Usage(tokens_in, tokens_out, cost_usd=(tokens_in * price_in + tokens_out * price_out) / 1e6)


class FakeSession:
    def __init__(self, opencode):
        self.id, self.opencode = new_id("ses"), opencode
        self.context = None  # of the room that used it last
        self.runs = {}  # by prompt id
        self.messages, self.undone = [], []  # as the model is sent them
        self.steers = {}  # by prompt id, until the next step of any run
        self.heard_ids = set()  # of the prompts and steers in `messages`
        self.foreign_prompts = []
        self.watched = None  # the room's record of this session, while the room is idle

    def prompt(self, text):
        """As someone other than the bridge."""
        prompt = Prompt(new_id("msg"), "", text, Choices())
        self.runs[prompt.id] = Run(self, prompt)
        self.foreign_prompts.append(ForeignPrompt(self.id, prompt.id, text))
        if self.watched:
            self.announce(self.watched)

    def announce(self, session):
        for prompt in self.foreign_prompts:
            after_id = session.followed_prompt_id
            if prompt.id > after_id and (after_id or self.runs[prompt.id] is self.running):
                asyncio.get_running_loop().call_soon(self.context.notify, prompt)

    async def compact(self, model):
        asking = {"model": model, "messages": [{"role": "system", "content": "You are a context summarization agent"}]}
        answer = await self.opencode.model._choose(ModelRequest.parse(asking, self.id))
        if isinstance(answer, Fail):
            raise refusal(answer)
        self.messages = [{"role": "assistant", "content": answer.text}]

    @property
    def running(self):
        return next((run for run in self.runs.values() if run.seen.progress is Progress.BUSY), None)


class FakeRuntime:
    def __init__(self, opencode, context):
        self._opencode, self._context = opencode, context

    async def prepare(self, session, choices):
        stored = await self._find(session)
        if stored:
            stored.announce(session)
            await asyncio.sleep(0)
        CATALOG.check(choices)
        stored = stored or self._opencode.create_session()
        if stored.running:
            raise SessionBusy("The session is busy.")
        return Session(stored.id, directory_of(self._context)), new_id("msg")

    async def send(self, session, prompt, files):
        stored = await self._find(session)
        stored.watched = None
        if self._opencode.prompts_to_lose:
            self._opencode.prompts_to_lose -= 1
            self._context.notify(Hint())
        elif prompt.id not in stored.runs:
            about_files, _ = attachments.present(files, ())
            stored.runs[prompt.id] = Run(stored, replace(prompt, text=prompt.text + about_files))

    async def observe(self, session, prompt_id, steer_ids=()):
        stored = await self._find(session)
        run, stored.watched = stored.runs.get(prompt_id), None
        if run is None:
            return Observation(Progress.LOST)
        seen, earlier = run.observe(), [steer_id for steer_id in steer_ids if steer_id in run.earlier_ids]
        return replace(seen, joined_prompt_ids=(*earlier, *seen.joined_prompt_ids))

    async def steer(self, session, prompt):
        stored = await self._find(session)
        if prompt.id in stored.heard_ids or prompt.id in stored.steers:
            return
        if stored.running:
            stored.steers[prompt.id] = prompt
        else:
            stored.runs[prompt.id] = Run(stored, prompt)

    async def answer(self, session, answer):
        if run := (await self._find(session)).running:
            run.answer(answer)

    async def abort(self, session):
        if run := (await self._find(session)).running:
            await run.stop(was_aborted=True)

    def release(self):
        pass

    def watch(self, session):
        if session and (stored := self._opencode.sessions.get(session.id)):
            stored.context, stored.watched = self._context, session
            stored.announce(session)

    async def perform(self, job):
        stored = await self._find(job.session)
        match job:
            case jobs.ReadCatalog():
                return CATALOG
            case jobs.Choose():
                CATALOG.check(job.choices)
            case jobs.ReadProjectCommands():
                return {}
            case jobs.RunProgram():
                return await programs.run(job, self._opencode.environment)
            case jobs.ReadDiff():
                return []
            case jobs.Undo():
                start = stored.runs[job.prompt_id].start
                stored.messages, stored.undone = stored.messages[:start], stored.messages[start:] + stored.undone
                return jobs.Undone()
            case jobs.Redo():
                stored.messages, stored.undone = stored.messages + stored.undone, []
            case jobs.Compact():
                await stored.compact(job.model)
                return self._opencode.usage(job.model)
            case _:
                raise Unsupported
        return None

    async def _find(self, session):
        await asyncio.sleep(0)  # every real call waits, and so can be cancelled
        if self._opencode.is_down:
            raise Unreachable("I cannot reach OpenCode.")
        if session is None:
            return None
        if not (stored := self._opencode.sessions.get(session.id)):
            raise SessionGone("OpenCode has no such session.")
        stored.context = self._context
        return stored


class Run:
    """One prompt, from the first call to the model to the last."""

    def __init__(self, session, prompt):
        self._session, self._prompt, self._opencode = session, prompt, session.opencode
        choices = Choices(prompt.choices.model or DEFAULT_MODEL, prompt.choices.variant, prompt.choices.mode or "build")
        self.seen = Observation(Progress.BUSY, effective=choices, context_limit=CONTEXT_LIMIT)
        session.steers.pop(prompt.id, None)
        self._take_steers()  # those that an earlier run left
        self.seen, self.earlier_ids = replace(self.seen, joined_prompt_ids=()), set(session.heard_ids)
        session.heard_ids.add(prompt.id)
        self.start = len(session.messages)
        self._request = {"role": "user", "content": prompt.text}
        self._activity, self._asks = {}, {}
        self._is_declined = False
        self._quiet_since = None  # while it waits for the model
        session.messages.append(self._request)
        session.undone = []
        # With a context of its own, the task is not taken for one of the bridge's.
        self._task = asyncio.create_task(self._play(), context=contextvars.Context())

    def observe(self):
        quiet_s = time.monotonic() - self._quiet_since if self._quiet_since else 0
        seen = replace(self.seen, quiet_s=quiet_s, next_prompt_id=new_id("msg"))
        return replace(seen, asks=tuple(self._asks), activity=tuple(self._activity.values()))

    def answer(self, answer):
        if not (ask := next((ask for ask in self._asks if ask.id == answer.ask_id), None)):
            return
        self._asks.pop(ask).set_result(answer)
        if isinstance(answer, PermissionAnswer) and answer.decision == "reject":  # it takes the others with it
            for other in [ask for ask in self._asks if isinstance(ask, Permission)]:
                self._asks.pop(other).set_result(PermissionAnswer(other.id, "reject"))

    async def stop(self, was_aborted=False):
        self._asks.clear()
        self._task.cancel()
        await asyncio.wait([self._task])
        if self.seen.progress is Progress.BUSY:
            self._update(progress=Progress.INTERRUPTED, was_aborted=was_aborted, retry=None)

    async def _play(self):
        before_bookkeeping = []
        while not self._is_declined:
            self._take_steers()
            self._quiet_since = time.monotonic()
            answer = await self._call_model()
            self._quiet_since = None
            if isinstance(answer, Fail):
                return self._update(progress=Progress.ENDED, error=refusal(answer))
            self._session.messages.append({"role": "assistant", "content": getattr(answer, "text", None)})
            usage = self._opencode.usage(self.seen.effective.model)
            if isinstance(answer, Say):
                if answer.reasoning:
                    self._report(Thought(new_id("prt"), answer.reasoning))
                self._report(Step(new_id("msg"), usage, is_final=True))
                text = answer.text or "\n\n".join(filter(None, before_bookkeeping))
                self._pass_steers_on()
                return self._update(progress=Progress.ENDED, text=text, is_truncated=answer.finish == "length")
            calls = answer.calls if isinstance(answer, Calls) else [answer]
            only_keeps_books = all(call.tool == "todowrite" for call in calls)
            before_bookkeeping = [*before_bookkeeping, *(call.text for call in calls)] if only_keeps_books else []
            step_id = new_id("msg")
            async with asyncio.TaskGroup() as group:
                for call in calls:
                    group.create_task(self._use_tool(call, step_id))
            self._report(Step(step_id, usage))
        return self._update(progress=Progress.DECLINED)

    def _take_steers(self):
        steers, self._session.steers = self._session.steers, {}
        self._session.heard_ids.update(steers)
        for steer in steers.values():
            self._session.messages.append({"role": "user", "content": steer.text})
            self._update(joined_prompt_ids=(*self.seen.joined_prompt_ids, steer.id))

    def _pass_steers_on(self):
        """Those that came during the last step begin a run of their own."""
        session = self._session
        if session.steers:
            (first, *others), session.steers = session.steers.values(), {}
            session.runs[first.id] = Run(session, first)
            session.steers = {steer.id: steer for steer in others}

    async def _call_model(self):
        body = {
            "model": self.seen.effective.model.partition("/")[2],
            "reasoning_effort": self.seen.effective.variant,
            "messages": [{"role": "system", "content": self._prompt.system}, *map(dict, self._session.messages)],
        }
        attempts = 0
        while True:
            answer = await self._opencode.model._choose(ModelRequest.parse(body, self._session.id))
            if not isinstance(answer, Fail) or (answer.status != 429 and answer.status < 500):
                self.seen = replace(self.seen, retry=None)
                return answer
            attempts, wait_s = attempts + 1, answer.retry_after or 2
            self._update(retry=Retry(attempts, answer.message, time.time() + wait_s))
            await asyncio.sleep(wait_s)

    async def _use_tool(self, call, step_id):
        built_in, kind = {
            "bash": (self._bash, "command"),
            "write": (self._write, "edit"),
            "task": (self._delegate, "subagent"),
            "question": (self._question, "other"),
            "todowrite": (self._todowrite, "todo"),
        }.get(call.tool, (None, "other"))
        use = ToolUse(new_id("prt"), new_id("call"), call.tool, call.args, not built_in, kind=kind, step_id=step_id)
        if kind == "command":
            use = replace(use, command=call.args["command"])
        self._report(use)
        output, failed = "Tool execution aborted", True
        try:
            output, failed = await (built_in(call.args) if built_in else self._own_tool(call)), False
        except ToolFailed as error:
            output, use = str(error), replace(use, was_declined=isinstance(error, ToolDeclined))
        finally:
            self._session.messages.append({"role": "tool", "content": output})
            self._report(replace(use, output=output, failed=failed))

    async def _bash(self, arguments):
        command, policy = arguments["command"], self._session.context.policy
        if policy.approval_mode != "auto_accept":
            await self._ask_leave(
                Permission(
                    new_id("per"),
                    "bash",
                    (command,),
                    (f"{command.split()[0]} *",),
                    command,
                    place=arguments.get("workdir", ""),
                    topic="command",
                )
            )
        pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.STDOUT}
        directory = directory_of(self._session.context)
        shell = await asyncio.create_subprocess_shell(command, cwd=directory, start_new_session=True, **pipes)
        try:
            return (await shell.communicate())[0].decode() or "(no output)"
        finally:
            if shell.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGKILL)
                await shell.wait()

    async def _write(self, arguments):
        policy, directory = self._session.context.policy, directory_of(self._session.context)
        path = Path(directory, arguments["filePath"])
        name = str(path.relative_to(directory))
        if policy.approval_mode != "auto_accept":
            await self._ask_leave(
                Permission(new_id("per"), "edit", (name,), ("*",), arguments["content"], topic="edit")
            )
        await asyncio.to_thread(path.write_text, arguments["content"])
        self._report(FilesChanged((name,)))
        return "Wrote file successfully."

    async def _delegate(self, arguments):
        session = FakeSession(self._opencode)
        session.context = self._session.context
        return await SubagentRun(self, session, replace(self._prompt, text=arguments["prompt"])).result()

    async def _ask_leave(self, permission):
        answer = await self._ask(permission)
        if answer.decision == "reject":
            self._is_declined |= not answer.feedback  # with a reason, the model goes on
            raise ToolDeclined(f"The user rejected permission to use this tool. {answer.feedback}")
        if answer.feedback:
            self._request["content"] += f"\n{answer.feedback}"

    async def _question(self, arguments):
        queries = [
            Query(
                query["question"], tuple(Option(**option) for option in query["options"]), query.get("multiple", False)
            )
            for query in arguments["questions"]
        ]
        answer = await self._ask(Question(new_id("que"), tuple(queries)))
        return ", ".join(f'"{q.text}"="{", ".join(picks)}"' for q, picks in zip(queries, answer.answers, strict=True))

    async def _todowrite(self, arguments):
        return json.dumps(arguments["todos"])

    async def _own_tool(self, call):
        if not (toolbox := self._opencode.toolboxes.get(self._session.context.tools.token)):
            raise ToolFailed("Unable to connect to the tool server.")
        result = await toolbox.call(call.tool, dict(call.args))
        if result.is_error:
            raise ToolFailed(result.content)
        return result.content

    async def _ask(self, ask):
        answered = self._asks[ask] = asyncio.get_running_loop().create_future()
        self._update()
        return await answered

    def _report(self, activity):
        self._activity[getattr(activity, "id", activity)] = activity
        self._session.context.notify(Progressed(self._prompt.id, activity))

    def _update(self, **changes):
        self.seen = replace(self.seen, **changes)
        self._session.context.notify(Hint())


class SubagentRun(Run):
    """What it asks and does goes up to the run that started it."""

    def __init__(self, parent, session, prompt):
        self._parent = parent
        super().__init__(session, prompt)

    async def result(self):
        await self._task
        return self.seen.text

    async def _ask(self, ask):
        return await self._parent._ask(replace(ask, by_subagent=True) if isinstance(ask, Permission) else ask)

    def _report(self, activity):
        if isinstance(activity, ToolUse | Step):
            self._parent._report(replace(activity, by_subagent=True))
        elif isinstance(activity, FilesChanged):
            self._parent._report(activity)
