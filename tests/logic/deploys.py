"""A graph's session that outlives deploys, with no server."""

from tests.engine.driver import Session, World, readers
from threadline import Graph


class Deploys:
    """One session of a graph whose steps `a` and `b` run side by side, and then `c`."""

    def __init__(self):
        self.session, self.seen, self.returns = Session(World({}, ""), "s", "g"), [], {}

    def deploy(self, model, migrate=None):
        graph = Graph("g", model, migrate=migrate)
        for name, after in (("a", []), ("b", []), ("c", ["a", "b"])):

            async def step(state, *, name=name):
                self.note(state)
                returned = self.returns.pop(name, None)
                return returned(state) if callable(returned) else returned

            graph.step(name=name, after=after)(step)
        self.session.world.versions[""] = {"g": graph}
        self.session.restart_worker()
        return self

    def note(self, state):
        self.seen.append(state.model_dump())

    def send(self, name, **payload):
        self.session.send(name, **payload)
        self.session.advance()
        ignored = [entry.reason for entry in self.session.journal[-1].entries if entry.type == "ignored"]
        return ignored[0] if ignored else None

    def step(self, name, returned=None):
        self.returns[name] = returned
        self.session.run(next(attempt for attempt in self.session.attempts if attempt.name == name))

    def finish(self):
        while self.session.attempts:
            self.session.run(self.session.attempts[0])
        assert (self.session.view.status, self.session.view.error) == ("done", None)
        assert readers.state(self.session.read_afresh()) == self.session.state
        return self.session.values

    def run(self, input=None, **returns):
        self.returns |= returns
        assert self.send("start", input=input or {}) is None
        return self.finish()

    def step_across_a_deploy(self, name, returned, model, migrate=None):
        """Today's code runs the step, and the next deploy's records its result."""
        self.returns[name] = returned
        attempt = next(attempt for attempt in self.session.attempts if attempt.name == name)
        self.session.run(attempt, meanwhile=lambda: self.deploy(model, migrate))

    def entries(self, type):
        return [entry for checkpoint in self.session.journal for entry in checkpoint.entries if entry.type == type]
