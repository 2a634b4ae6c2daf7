"""Graphs and agents with no server, whose signals are made as a client makes them."""

import json

from tests.engine.driver import Session, World
from tests.logic.deploys import Deploys
from threadline import Agent
from threadline.api.sending import OutgoingSignal
from threadline.journal.packing import unpack
from threadline.logic.typed.sent import as_input


def as_sent(name, **fields):
    if "input" in fields:
        fields["input"] = as_input(fields["input"])
    signal = OutgoingSignal.of(name, "dana", **fields)
    payload = unpack(json.loads(signal.text), signal.large.get)
    return {key: value for key, value in payload.items() if key in fields or key == "exact"}


class App(Deploys):
    def __init__(self, state, migrate=None):
        super().__init__()
        self.deploy(state, migrate)

    def note(self, state):
        self.seen.append(state)

    def send(self, name, **payload):
        return super().send(name, **as_sent(name, **payload))

    def read(self):
        """The state that a step gets from a worker with nothing cached."""
        self.session.restart_worker()
        self.run()
        return self.seen[-1]


def after_a_write(state, update, input=None):
    app = App(state)
    app.run(input, a=update)
    return app.read()


class Call:
    """An agent's session in which the model has called its one tool."""

    def __init__(self, tool, arguments=None, **options):
        agent = Agent("agent", model="m", tools=[tool], **options)
        self.session = Session(World({"": {"agent": agent}}, ""), "s", "agent")
        self.send("message", text="Go")
        self.session.reply(self.session.attempts[0], calls=[("c1", tool.name, json.dumps(arguments or {}))])

    def send(self, name, **payload):
        self.session.send(name, **as_sent(name, **payload))
        self.session.advance()
        return next((entry.reason for entry in self.session.journal[-1].entries if entry.type == "ignored"), None)

    @property
    def ask(self):
        return self.session.view.asks[0]

    def approve(self, **changes):
        assert self.send("approve", ask=self.ask.id, **changes) is None
        return self.run()

    def run(self):
        """The tool's result."""
        self.session.restart_worker()
        ended = []
        self.session._observe = lambda session, report: ended.append(report.ending)
        self.session.run(self.session.attempts[0])
        return ended[0].received
