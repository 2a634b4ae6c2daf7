"""All the events of one run, from RUN_STARTED to its end. It does no I/O."""

from ag_ui import core as ag

from threadline.logic import views
from threadline.logic.chat_form import read_conversation
from threadline.logic.streaming import StreamEvent
from threadline.web.ag_ui import interrupts
from threadline.web.ag_ui.chat import Chat, custom
from threadline.web.ag_ui.interrupts import Rights
from threadline.web.ag_ui.messages import conversation
from threadline.web.ag_ui.plan import plan_run
from threadline.web.ag_ui.transcript import Transcript, with_own_copies

# The session's own error may quote a provider, a tool or a traceback.
_FAILED = "Something went wrong on our side. Nothing is lost, and this goes on once it has been fixed."


class Run:
    """Making one raises Refused for an input that can't be followed."""

    def __init__(self, given: ag.RunAgentInput, transcript: Transcript, kind: str, rights: Rights) -> None:
        self.plan = plan_run(given, transcript, kind, rights)
        self._given, self._transcript, self._kind, self._rights = given, transcript, kind, rights
        # A client keeps its activity and reasoning messages through a snapshot.
        theirs = [message for message in given.messages if message.role not in ("activity", "reasoning")]
        self._chat = Chat(theirs, transcript.reply)

    def begin(self) -> list[ag.BaseEvent]:
        """They bring the front end to where the transcript ends."""
        given, plan, transcript = self._given, self.plan, self._transcript
        events: list[ag.BaseEvent] = [
            ag.RunStartedEvent(thread_id=given.thread_id, run_id=given.run_id, protocol_version=ag.PROTOCOL_VERSION)
        ]
        if plan.ignored:
            events.append(custom("ignored", input=plan.ignored))
        if plan.stale:
            events.append(custom("stale", interrupts=plan.stale))
        opening = conversation("history", read_conversation(plan.history))
        return events + self._catch_up([*opening, *transcript.messages, *plan.messages], opening or transcript.history)

    def take(self, event: StreamEvent) -> list[ag.BaseEvent]:
        return self._chat.take(event) if self._kind == "agent" or event.call_id is None else []

    def end(self) -> list[ag.BaseEvent]:
        """Call this once the transcript has been brought to where the session rests."""
        transcript, state = self._transcript, self._transcript.state
        events = self._chat.close() + self._catch_up(transcript.messages, transcript.history)
        if state.status == "failed":
            return [*events, ag.RunErrorEvent(message=_FAILED, code="failed")]
        if waits := self._waits():
            events.append(custom("waiting", waits=waits))
        asks = [ask for ask in state.asks.values() if interrupts.is_interrupt(state, ask, self._rights)]
        finished = ag.RunFinishedEvent(thread_id=self._given.thread_id, run_id=self._given.run_id)
        if asks:
            finished.outcome = ag.RunFinishedInterruptOutcome(interrupts=[interrupts.interrupt(state, a) for a in asks])
        elif state.status == "cancelled":
            finished.outcome = ag.RunFinishedCancelledOutcome()
        else:
            finished.outcome, finished.result = ag.RunFinishedSuccessOutcome(), state.output
        return [*events, finished]

    def break_off(self, code: str, message: str) -> list[ag.BaseEvent]:
        return [*self._chat.close(), ag.RunErrorEvent(message=message, code=code)]

    def _catch_up(self, messages: list[ag.Message], history: list[ag.Message]) -> list[ag.BaseEvent]:
        """An agent's `context` is the application's, so only a graph's state is shown."""
        state = self._transcript.state
        if self._kind == "graph":
            return [ag.StateSnapshotEvent(snapshot=views.values(state))] if state.turns else []
        if not (messages or state.turns):  # a greeting that the front end wrote stays
            return []
        return self._chat.become(with_own_copies(messages, history, self._given.messages))

    def _waits(self) -> list[dict[str, str | None]]:
        """What holds the session up and isn't for the person in the chat. Others' questions are not shown."""
        state = self._transcript.state
        return [
            {
                "kind": "person" if ask.for_people else ask.kind,
                "event": ask.event,
                "until": ask.deadline.isoformat() if ask.deadline else None,
            }
            for ask in (*state.asks.values(), *state.waits.others.values())
            if not (ask.by_message or (ask.for_people and interrupts.is_interrupt(state, ask, self._rights)))
        ]
