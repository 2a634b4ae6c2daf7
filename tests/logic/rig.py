"""Sessions with a real store and recorder, and no server: the test plays the workflow."""

import asyncio
import json
import uuid

from threadline.edges import clock
from threadline.edges.steps import jobs
from threadline.edges.steps.recorder import Recorder, Run
from threadline.journal.entries import Finished
from threadline.journal.ids import split_attempt_id
from threadline.logic.engine.draft import Code
from threadline.logic.engine.facts import Outcome
from threadline.logic.state import fold


class Rig:
    def __init__(self, store, program, session):
        self.store, self.program, self.session = store, program, session
        self.run = Run(session, uuid.uuid4().hex, program.name, "queue")
        self.plan = {"seq": 0, "hash": "", "attempts": []}
        self.requests = []
        self.restart()

    def restart(self):
        """A worker with nothing cached."""
        self.recorder = Recorder(self.store, {self.program.name: self.program}, lambda: None)

    @property
    def state(self):
        return fold(self.store.scan(self.session))

    def advance(self, facts, lose_reply=False):
        while True:
            request = {
                "seq": self.plan["seq"],
                "hash": self.plan["hash"],
                "facts": facts,
                "drained": True,
                "hold": False,
                "now": clock.seconds(),
                "ours": True,
                "result": False,
            }
            self.requests.append(request)
            plan = self.recorder.advance(self.run, request)
            if lose_reply:
                lose_reply = False
                continue
            self.plan, facts = plan, facts[plan.get("consumed", 0) :]
            if not facts and not plan.get("again"):
                return

    def signal(self, name, lose_reply=False, **payload):
        fact = {"type": "signal", "name": name, "text": json.dumps(payload), "key": uuid.uuid4().hex}
        fact["at"] = clock.seconds()
        self.advance([fact], lose_reply)
        return fact

    def finish(self, attempt, lose_reply=False):
        """Run a graph step as its activity would."""
        state, (step, number) = self.state, split_attempt_id(attempt["id"])
        job, at = jobs.prepare(Code(state, self.program), state.steps[step]), state.updated_at
        result = asyncio.run(job(None, None))
        end = Finished(step=step, attempt=number, started_at=at, ended_at=at, **result)
        plan = self.recorder.finish(self.run, [Outcome(end)], {"seq": self.plan["seq"]}, state.trace_id).plan
        if lose_reply:
            self.advance([{"type": "lost", "attempt": attempt["id"], "message": "killed", "at": 0}])
        else:
            self.plan = plan
