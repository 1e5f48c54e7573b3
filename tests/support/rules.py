"""Drives a room's rules by hand: no sockets, and time passes only when a test says so."""

from dataclasses import replace
from itertools import count

from pydantic import TypeAdapter

from band_opencode.core import effects as fx
from band_opencode.core import events as ev
from band_opencode.core import jobs
from band_opencode.core.commands.reports import HISTORY_LINES
from band_opencode.core.model.chat import Identity, Message, Person
from band_opencode.core.model.observations import Observation, Progress
from band_opencode.core.model.usage import Ledger
from band_opencode.core.output.posts import Note, Say, Settle
from band_opencode.core.policy import Policy
from band_opencode.core.room import Agent, Room
from band_opencode.core.rules import handle
from band_opencode.core.state import RoomState, Session
from band_opencode.core.tasks import ways_back

ME = Person("me", "Coder", "olive/coder", is_agent=True)
OWNER = Person("owner", "Olive", "olive")
GUEST = Person("guest", "Gus", "gus")
PEER = Person("peer", "Peer", "gus/peer", is_agent=True)
NOON = 20_000 * 86_400 + 43_200.0
STATE = TypeAdapter(RoomState)


class Scene:
    def __init__(self, budget=None, first_started_at=0, **policy):
        self.band_ahead_s = 0
        self.project_commands = {}
        self.now = NOON
        self.seen = set()
        self.effects = []  # all so far
        self.in_flight = []  # claims, calls and jobs that have not returned
        self._ids = count(1)
        identity = Identity(ME, OWNER.id, has_files=True)
        agent = Agent(identity, "band_00000000", Ledger(), budget, {"band_send_message", "band_no_reply"})
        agent = replace(agent, first_started_at=first_started_at, band_ahead_s=lambda: self.band_ahead_s)
        self.room = Room("room", agent, Policy(directory="/project", **policy), RoomState())
        self.tell(ev.RosterRead((OWNER, GUEST, PEER, ME)))

    @property
    def state(self):
        return self.room.state

    @property
    def queued_ids(self):
        return [request.id for request in self.state.queue]

    @property
    def earlier_session_ids(self):
        return [way.session.id for way in ways_back(self.room)]

    def tell(self, event):
        if isinstance(event, ev.Received):  # as the bridge does
            if event.message.id in self.seen:
                return []
            self.room.looked_up.history = self.history[::-1][:HISTORY_LINES]
        effects = handle(self.room, event, self.now)
        self.effects += effects
        self.in_flight += [e for e in effects if isinstance(e, fx.Claim | fx.Call | jobs.Job)]
        self.seen.update(e.request_id for e in effects if isinstance(e, fx.Remember))
        self.seen.difference_update(e.request_id for e in effects if isinstance(e, fx.Forget))
        return effects

    def wait(self, seconds):
        """Let time pass, waking the room at each deadline that it reports."""
        end = self.now + seconds
        while self.room.deadline <= end:
            self.now = max(self.room.deadline, self.now + 0.001)
            self.tell(ev.Tick())
        self.now = max(self.now, end)

    def restart(self, downtime=0, **policy_changes):
        """Only what the journal stores survives."""
        room = self.room
        room.configured_policy = room.configured_policy.model_copy(update=policy_changes)
        self.room = Room(room.id, room.agent, room.configured_policy, STATE.validate_json(STATE.dump_json(room.state)))
        self.in_flight, self.now = [], self.now + downtime
        self.tell(ev.Tick())

    # Band's side

    def message(self, text, by=OWNER):
        self.now += 0.001
        return Message(f"m{next(self._ids)}", by, f"@[[me]] {text}", self.now + self.band_ahead_s)

    def say(self, text, by=OWNER):
        self.tell(ev.Received(message := self.message(text, by)))
        return message

    def reply_to(self, text, by=OWNER):
        """Send a message, and return what the room said at once, if anything."""
        before = len(self.said)
        self.say(text, by)
        if self.is_in_flight(jobs.ReadProjectCommands):  # for `/help`
            self.take(jobs.ReadProjectCommands)
            self.tell(ev.JobDone(self.project_commands))
        return "\n".join(self.said[before:]) or None

    # OpenCode's side

    def take(self, kind):
        """The oldest effect of this kind that is in flight; the test then supplies its result."""
        effect = next(effect for effect in self.in_flight if isinstance(effect, kind))
        self.in_flight.remove(effect)
        return effect

    def is_in_flight(self, kind):
        return any(isinstance(effect, kind) for effect in self.in_flight)

    def run_prompt(self):
        """Let the claim, history, preparation and sending succeed. Returns the prompt."""
        while not self.is_in_flight(fx.Send):
            match self.take(fx.Claim | fx.Recall | fx.TurnJob | fx.Prepare):
                case fx.Claim(turn=turn):
                    self.tell(ev.Claimed(turn))
                case fx.Recall(turn=turn):
                    self.tell(ev.Recalled(turn, (), None))
                case fx.TurnJob(turn, jobs.ReadProjectCommands() as job):
                    self.tell(ev.TurnJobDone(turn, job, self.project_commands))
                case fx.Prepare() as prepare:
                    self.tell(self.prepared(prepare))
        send = self.take(fx.Send)
        self.tell(ev.Sent(send.turn))
        return send.prompt

    def prepared(self, prepare):
        session = prepare.session or Session(f"ses_{next(self._ids)}", "/project")
        return ev.Prepared(prepare.turn, session, f"msg_{next(self._ids):06}", prepare.choices)

    def start_turn(self, text="do it", by=OWNER):
        message = self.say(text, by)
        self.run_prompt()
        return message

    def observe(self, progress=Progress.BUSY, **seen):
        """Have the room look at OpenCode and find this. Returns the Reconcile, with the answers that it carried."""
        if not self.is_in_flight(fx.Reconcile):
            self.tell(ev.Hint())
        reconcile = self.take(fx.Reconcile)
        self.tell(ev.Observed(reconcile.turn, Observation(progress, **seen)))
        return reconcile

    def confirm(self, progress, **seen):
        """LOST and INTERRUPTED count only when they are seen again a while later."""
        self.observe(progress, **seen)
        self.wait(30)
        self.observe(progress, **seen)

    def finish(self, text="Done.", **seen):
        return self.observe(Progress.ENDED, text=text, **seen)

    # What reached Band

    def posted(self, kind):
        return [e.item for e in self.effects if isinstance(e, fx.Post) and isinstance(e.item, kind)]

    @property
    def said(self):
        return [say.text for say in self.posted(Say)]

    def said_to(self, person):
        return [say.text for say in self.posted(Say) if person.id in say.to]

    @property
    def outcomes(self):
        return [effect.outcome.value for effect in self.effects if isinstance(effect, fx.TurnEnded)]

    @property
    def history(self):
        return [effect.entry for effect in self.effects if isinstance(effect, fx.Finished)]

    def notes(self, type):
        return [note.content for note in self.posted(Note) if note.type == type]

    def settlements(self, message):
        return ["failed" if s.error else "processed" for s in self.posted(Settle) if s.message_id == message.id]
