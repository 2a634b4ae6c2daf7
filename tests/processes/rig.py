"""One session around the pure engine, whose functions really run. No server, no store, and a clock that tests move."""

import asyncio
from datetime import timedelta

from tests.engine.driver import Ending, Session, World, readers
from threadline.edges.steps import jobs
from threadline.edges.steps.failures import fault_of
from threadline.edges.steps.services import AttemptServices
from threadline.journal import entries as e
from threadline.journal.records import Fault
from threadline.logic import views
from threadline.logic.attempt import AttemptLog
from threadline.logic.engine import approvals
from threadline.logic.engine.draft import Code, Stop
from threadline.logic.engine.facts import Outcome
from threadline.logic.programs.context import Context


class Notes(dict):
    """The store's, by step and key."""

    def __missing__(self, step):
        return self.setdefault(step, {})

    def note(self, session, step, key, entry):
        return self[step].setdefault(key, entry) is entry


class Run:
    """Each call that acts goes on until the session rests, unless `auto` is off. It returns why it was refused."""

    def __init__(self, program, model=None, auto=True, session=None):
        """model: a function from a request's messages to a reply's text, or a list of texts and (tool, arguments)."""
        self.session = session or Session(World({}, ""), "s", program.name)
        self.model, self.auto, self.notes = model, auto, Notes()
        self.deploy(program)

    def deploy(self, program):
        program.check()
        self.program = program
        self.session.world.versions[""] = {program.name: program}
        self.session.restart_worker()
        return self

    def send(self, name, by="dana", **payload):
        self.session.send(name, **payload)
        signal = self.session.inbox[-1]
        signal.payload["by"] = by
        seen = len(self.session.journal)
        self.session.advance()
        written = (entry for checkpoint in self.session.journal[seen:] for entry in checkpoint.entries)
        refusal = next((entry.reason for entry in written if entry.type in ("ignored", "event_refused")), None)
        self._go_on()
        return refusal

    def start(self, input=None, **options):
        assert self.send("start", input=input or {}, **options) is None
        return self

    def decide(self, name, by="dana", ask=None, **payload):
        """With no `ask`, the only one that is open."""
        if ask is None:
            (ask,) = self.state.asks
        return self.send(name, by, ask=ask, **payload)

    def notify(self, event, value=None, **payload):
        return self.send("notify", "bank", event=event, value=value, **payload)

    def later(self, **length):
        self.session.world.now += timedelta(**length)
        self.session.wake_if_due()
        self._go_on()

    def fork(self, at=None, **payload):
        at = at or len(self.session.journal)
        fork = Run(self.program, self.model, self.auto, self.session.fork(f"{self.session.id}-fork", at))
        assert fork.send("fork", source=self.session.id, checkpoint=at, **payload) is None
        return fork

    def _go_on(self):
        if self.auto:
            self.finish()

    def finish(self):
        """Run attempts, and wait for retries, until the session rests."""
        session = self.session
        while session.attempts or (self.state.status == "running" and session.wake):
            if session.attempts:
                self.run(session.attempts[0])
            else:
                session.world.now = max(session.world.now, session.wake)
                session.advance()
        assert readers.state(session.read_afresh()) == session.state
        return self

    def attempt(self, name):
        """The oldest under way of a step with that name, or in that place."""
        return next(a for a in self.session.attempts if name in (a.name, self.state.steps[a.step].place))

    def run(self, attempt):
        session = self.session
        attempt = self.attempt(attempt) if isinstance(attempt, str) else attempt
        if attempt.kind == "model":
            reply = self.model(attempt.messages)
            parts = [reply] if isinstance(reply, str) else reply
            calls = [(f"c{i}", *part) for i, part in enumerate(parts) if not isinstance(part, str)]
            return session.reply(attempt, "".join(part for part in parts if isinstance(part, str)), calls)
        inside, result = self.result_of(attempt)
        end = session._outcome(attempt, e.Faulted if "fault" in result else e.Finished, **result).end
        return session._decide([Outcome(end, inside)], drained=False, ending=Ending(attempt))

    def result_of(self, attempt):
        """Run its function, and record nothing in the journal. Gives the entries inside it, and its end's fields."""
        state, step = self.state, self.state.steps[attempt.step]
        code, key = Code(state, self.program), f"{state.trace_id}/{step.id}"
        log = AttemptLog(state.session, step.id, attempt.number, dict(self.notes[step.id]), dict(step.calls))
        try:
            if approvals.is_missing(code, step):
                return (), {"fault": approvals.UNAPPROVED}
            job = jobs.prepare(code, step)
        except Stop as stop:
            return (), {"fault": Fault(type="definition_changed", message=str(stop), remedy="deploy")}

        async def work():
            services, failure = (
                AttemptServices(log, None, None, self.notes),
                state.frame(step.frame).failures.get(step.name),
            )
            context = Context(state.session, key, attempt.number, {}, services, state.decisions_for(step), failure)
            try:
                return await services.run(job, context)
            except BaseException as error:
                return {"fault": fault_of(error)}

        result = asyncio.run(work())
        return tuple(log.entries), result

    def kill(self, attempt):
        self.session.fail(self.attempt(attempt) if isinstance(attempt, str) else attempt, "worker_lost")

    @property
    def state(self):
        return self.session.state

    @property
    def view(self):
        return views.view(self.state)

    @property
    def values(self):
        return self.session.values

    @property
    def journal(self):
        return self.session.journal

    def entries(self, type):
        return [entry for checkpoint in self.journal for entry in checkpoint.entries if entry.type == type]
