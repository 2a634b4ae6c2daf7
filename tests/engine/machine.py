"""Everything that can happen to a session, in any order.

To cover a new feature: declare it in `programs.py`, add a rule here, have `ledger.py` note what the rule did, and
add its promise to `promises.py`. `test_machine.py` fails for an entry type or a cause of asks that is never reached.
"""

import json
import sys
from collections import Counter
from datetime import timedelta

from hypothesis import note, strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from tests.engine import programs, promises
from tests.engine.driver import FAULTS, Session, World, is_signal
from tests.engine.ledger import Ledger
from tests.engine.programs import AGENT, GRAPH

MAX_SESSIONS = 4
MAX_MOVES_TO_REST = 200

# A tool's name, and its arguments besides `ref`. Text is sent as it is.
CALLS = {
    "large payment": ("pay", {"amount": 50}),
    "read": ("lookup", {}),
    "publish": ("publish", {}),
    "email": ("email", {}),
    "note": ("note", {}),
    "sub-agent": ("helper", '{"request": "Help."}'),
    "small payment": ("pay", {"amount": 5}),
    "unknown tool": ("teleport", {}),
    "wrong arguments": ("pay", {"amount": "lots"}),
    "broken JSON": ("note", '{"ref": '),
}

calls = st.lists(st.sampled_from(list(CALLS)), min_size=1, max_size=4)
replies = st.one_of(calls, st.just([]), calls.map(lambda more: ["read", "large payment", *more[1:]]))
versions = st.sampled_from(list(programs.VERSIONS))
verdicts = st.sampled_from(["approve", "change", "reject", "answer"])
message_ids = st.sampled_from([None, "m1", "m2"])
seldom = st.sampled_from([False, False, False, True])
data = st.data()


class Sessions(RuleBasedStateMachine):
    """Rules act on `self.session`. With `queued`, a signal stays in the inbox, and is taken with the next."""

    reached = Counter()  # over all runs

    def __init__(self):
        super().__init__()
        self.world = World(programs.VERSIONS, programs.ORIGINAL)
        self.sessions, self.ledgers = [], {}

    def observe(self, session, report):
        ledger = self.ledgers[session.id]
        ledger.add(report)
        for promise in promises.AFTER_EVERY_DECISION:
            promise(session, ledger)
        self.reached.update(_what_happened(report))

    def add(self, session, ledger):
        self.session, self.ledgers[session.id] = session, ledger
        self.sessions.append(session)

    def unique(self, word):
        return f"{word}-{next(self.world.numbers)}"

    def send(self, name, queued=False, **payload):
        self.session.send(name, **payload)
        if not queued:
            self.session.advance()

    def breakpoints(self, data):
        where = data.draw(st.sampled_from([None, None, None, "pause_before", "pause_after"]), "breakpoint")
        return {where: [pick(data, programs.BREAKPOINTS[self.session.program])]} if where else {}

    def finish(self, attempt, reply=(), reading="same"):
        if attempt.kind != "model":
            self.session.run(attempt, reading if attempt.name == "lookup" else self.unique("result"))
            return
        made = []
        for name, arguments in map(CALLS.get, reply):
            id = self.unique("call")
            made.append((id, name, arguments if isinstance(arguments, str) else json.dumps({"ref": id, **arguments})))
        self.session.reply(attempt, "" if made else self.unique("answer"), made)

    def pass_time(self, seconds):
        self.world.now += timedelta(seconds=seconds)

    # Sessions

    @initialize(
        program=st.sampled_from([AGENT, AGENT, GRAPH]),
        version=st.sampled_from([programs.ORIGINAL] * 8 + list(programs.VERSIONS)),
        moves=st.integers(0, 12),
        data=data,
    )
    def open(self, program, version, moves, data):
        self.world.version = version
        self.add(Session(self.world, "first", program, self.observe), Ledger(program))
        self.begin_a_turn(None, False, data)
        self.things_take_their_course(moves, data)

    @rule(moves=st.integers(2, 12), data=data)
    def things_take_their_course(self, moves, data):
        """Several of the other rules, each as the status calls for. Single ones seldom get far into a turn."""
        for _ in range(moves):
            status = self.session.view.status
            if self.session.attempts and data.draw(seldom, "fault"):
                self.an_attempt_fails(pick(data, list(FAULTS)), data)
            elif self.session.attempts:
                self.an_attempt_finishes(data)
            elif status == "running":
                self.time_passes(45, workers_are_up=True)
            elif status == "waiting":
                self.decide(pick(data, ["approve", "approve", "change", "answer", "reject"]), 45, False, data)
            elif status == "failed":
                self.send("resume")
            else:
                self.begin_a_turn(None, False, data)

    @precondition(lambda self: len(self.sessions) < MAX_SESSIONS)
    @rule(edit=st.booleans(), data=data)
    def fork(self, edit, data):
        source = self.session
        at = len(source.journal) - data.draw(st.integers(0, len(source.journal) - 1), "checkpoints back")
        self.add(source.fork(self.unique("fork"), at), self.ledgers[source.id].until(at))
        change = {"context": {"fork": True}} if source.program == AGENT else {"log": ["forked"]}
        self.send("fork", source=source.id, checkpoint=at, set=change if edit else {}, **self.breakpoints(data))

    @precondition(lambda self: len(self.sessions) > 1)
    @rule(data=data)
    def turn_to_another_session(self, data):
        self.session = pick(data, self.sessions)

    # What people send

    @rule(message_id=message_ids, queued=seldom, data=data)
    def begin_a_turn(self, message_id, queued, data):
        options = {"message_id": message_id, **self.breakpoints(data)}
        if self.session.program == AGENT:
            self.send("message", queued, text=self.unique("message"), **options)
        else:
            self.send("start", queued, input={"log": [self.unique("input")]}, **options)

    @precondition(lambda self: self.session.view.asks)
    @rule(verdict=verdicts, after=st.sampled_from([0, 45, 200]), queued=st.booleans(), data=data)
    def decide(self, verdict, after, queued, data):
        ask = pick(data, self.session.view.asks)
        self.pass_time(after)
        if verdict == "change":
            arguments = (ask.arguments or {}) | {"amount": pick(data, [7, 70, "lots"])}
            self.send("approve", queued, ask=ask.id, arguments=arguments)
        elif verdict == "answer" or (verdict == "approve" and ask.into):
            self.send("answer", queued, ask=ask.id, value=pick(data, [_fitting_answer(ask), [None]]))
        else:
            self.send(verdict, queued, ask=ask.id)

    @rule(verdict=st.sampled_from(["approve", "reject"]), number=st.integers(1, 6))
    def decide_blindly(self, verdict, number):
        """The ask may be open, settled, or not yet asked."""
        self.session.advance()
        self.send(verdict, ask=f"a{number}")

    @rule(name=st.sampled_from(["resume", "cancel"]), queued=seldom)
    def resume_or_cancel(self, name, queued):
        self.send(name, queued)

    @rule(data=data)
    def edit(self, data):
        self.session.advance()
        if self.session.program == GRAPH:
            change = pick(data, [{"total": 1}, {"log": []}, {"priority": 1}, {"total": "many"}])
        else:
            messages = self.session.values["messages"]
            turns = [index for index, message in enumerate(messages) if message["role"] == "user"]
            changes = {
                "set the context": {"context": {"tier": "gold"}},
                "keep the last turn": {"messages": messages[max(turns, default=0) :]},
                "drop the last message": {"messages": messages[:-1]},
            }
            change = changes[pick(data, list(changes))]
        self.send("edit", set=change)

    @rule(data=data)
    def send_something_wrong(self, data):
        wrong = [("message", {"text": "", "message_id": "m1"}), ("start", {"input": {"colour": 1}}), ("dance", {})]
        name, payload = pick(data, wrong)
        self.send(name, **payload)

    # What steps do

    @precondition(lambda self: self.session.attempts)
    @rule(data=data)
    def an_attempt_finishes(self, data):
        attempt = pick(data, self.session.attempts)
        if attempt.kind == "model":
            self.finish(attempt, reply=data.draw(replies, "reply"))
        else:
            self.finish(attempt, reading=pick(data, ["changed", "same"]) if attempt.rereads else "same")

    @precondition(lambda self: self.session.attempts)
    @rule(fault=st.sampled_from(list(FAULTS)), data=data)
    def an_attempt_fails(self, fault, data):
        self.session.fail(pick(data, self.session.attempts), fault)

    @precondition(lambda self: self.session.attempts)
    @rule()
    def the_worker_is_killed(self):
        self.session.restart_worker()
        for attempt in self.session.attempts:
            if attempt in self.session.attempts:
                self.session.fail(attempt, "worker_lost")

    @precondition(lambda self: any(attempt.kind != "model" for attempt in self.session.overtaken))
    @rule(data=data)
    def a_result_comes_late(self, data):
        self.session.finish_late(pick(data, [attempt for attempt in self.session.overtaken if attempt.kind != "model"]))

    # What the surroundings do

    @rule(data=data)
    def a_second_delivery_changes_nothing(self, data):
        session = self.session
        session.advance()  # so that a deploy or a deadline has had its effect
        fact = session.delivered[-data.draw(st.integers(1, len(session.delivered)), "facts back")]
        if is_signal(fact) and fact.id not in self.ledgers[session.id].signals:
            return  # it was refused, which leaves its message id free for another try
        before = len(session.journal)
        session.deliver_again(fact)
        assert len(session.journal) == before, f"a second delivery of {fact} wrote {session.journal[-1].entries}"

    @rule(seconds=st.sampled_from([2, 45, 100, 3000, 4000]), workers_are_up=st.booleans())
    def time_passes(self, seconds, workers_are_up):
        self.pass_time(seconds)
        for session in self.sessions if workers_are_up else ():
            session.wake_if_due()

    @rule(version=versions, moves=st.integers(0, 4), rolled_back=st.booleans(), data=data)
    def deploy(self, version, moves, rolled_back, data):
        self.world.version = version
        self.things_take_their_course(moves, data)
        if rolled_back:
            self.world.version = programs.ORIGINAL

    @precondition(lambda self: self.session.program == GRAPH)
    @rule(moves=st.integers(4, 12), data=data)
    def old_and_new_workers_take_turns(self, moves, data):
        for move in range(moves):
            self.world.version = programs.ORIGINAL if move % 2 else "field added"
            self.things_take_their_course(1, data)

    @precondition(lambda self: self.session.attempts)
    @rule()
    def history_fills_up(self):
        self.session.history_is_full = True

    # The end

    def teardown(self):
        if sys.exc_info()[0]:  # a rule has failed, or Hypothesis has dropped the run
            return
        self.world.version = programs.ORIGINAL
        for session in self.sessions:
            self.bring_to_rest(session)
        self.world.version = "field added"
        for session in (session for session in self.sessions if session.state.kept_writes):
            session.advance()
            assert not session.state.kept_writes, "a write still waits, though its field is back"
        for session in self.sessions:
            for promise in promises.AT_THE_END:
                promise(session, self.ledgers[session.id])

    def bring_to_rest(self, session):
        """No session is wedged: doing what its status calls for ends its work, with no need to cancel."""
        self.session = session
        for _ in range(MAX_MOVES_TO_REST):
            view = session.view
            if session.inbox:
                session.advance()
            elif session.attempts:
                self.finish(session.attempts[0])
            elif view.status == "failed":
                if "can't be written" in view.error:  # a wrong answer, which came while the graph was gone
                    self.send("edit", set={"answer": "yes"})
                self.send("resume")
            elif view.status == "waiting" and view.asks[0].into:
                self.send("answer", ask=view.asks[0].id, value="yes")
            elif view.status == "waiting":
                self.send("approve", ask=view.asks[0].id)
            elif session.wake:
                self.world.now = max(self.world.now, session.wake)
                session.advance()
            else:
                assert view.status in ("idle", "done", "cancelled"), f"{session} is stuck: {view}"
                return
        raise AssertionError(f"{session} never comes to rest: {session.view}")


def pick(data, options):
    """A failure's report shows the choice by its `repr`, where Hypothesis would print each field."""
    index = data.draw(st.sampled_from(range(len(options))))
    note(f"    which is {options[index]!r:.150}")
    return options[index]


def _fitting_answer(ask):
    if ask.cause == "limit":
        return {"steps": 20}
    return {"log": ["by hand"]} if ask.tool == "charge" else "yes"


def _what_happened(report):
    yield "status", report.view.status
    for entry in report.entries:
        yield "entry", entry.type
        if entry.type == "asked":
            yield "ask", entry.ask.cause
        elif entry.type == "settled":
            yield "settled", entry.cause
        elif entry.type == "decided":
            yield "decided", "deadline" if entry.expired else "changed" if entry.arguments else entry.verdict
