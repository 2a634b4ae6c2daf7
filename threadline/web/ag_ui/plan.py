"""What a run's input asks of its session. It does no I/O."""

from dataclasses import dataclass, field
from itertools import dropwhile
from typing import Any, get_args

from ag_ui import core as ag

from threadline.errors import Refused
from threadline.journal.records import IfBusy
from threadline.journal.values import brief, same
from threadline.logic import views
from threadline.logic.chat_form import read_conversation
from threadline.web.ag_ui import interrupts, messages as m
from threadline.web.ag_ui.interrupts import Decision, Rights
from threadline.web.ag_ui.transcript import Transcript

MAX_NEW_MESSAGES = 20  # in one run, since each gets a turn
_FIRST_START = "ag-ui"  # its message id, which is the same however often a front end retries or reloads


@dataclass
class Plan:
    decisions: list[Decision] = field(default_factory=list)
    messages: list[ag.Message] = field(default_factory=list)  # the user's new ones
    history: list[dict[str, Any]] = field(default_factory=list)  # in Chat Completions form, to go with the first
    if_busy: IfBusy = "queue"
    start: str | None = None  # the message id of a graph's start
    input: dict[str, Any] = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)  # the parts of the input that have no effect
    stale: list[str] = field(default_factory=list)  # the interrupts that it answers and that are no longer open


def plan_run(given: ag.RunAgentInput, transcript: Transcript, kind: str, rights: Rights) -> Plan:
    """Raises Refused for the whole run, before any of it is sent."""
    plan = Plan(ignored=[name for name in ("tools", "context") if getattr(given, name)])
    props = dict(given.forwarded_props) if isinstance(given.forwarded_props, dict) else {}
    _resume(plan, given.resume or [], transcript, rights)
    if kind == "agent":
        _talk(plan, given, transcript, rights, props.pop("ifBusy", "queue"))
    else:
        _start(plan, given, transcript, props.pop("start", None))
    if isinstance(given.forwarded_props, dict | None):
        plan.ignored += [f"forwardedProps.{brief(name, 60)}" for name in props]
    else:
        plan.ignored.append("forwardedProps")
    return plan


def _resume(plan: Plan, entries: list[ag.ResumeEntry], transcript: Transcript, rights: Rights) -> None:
    """A stale answer is no error: a client keeps its interrupts until a run finishes, so it could never go on."""
    state = transcript.state
    if len({entry.interrupt_id for entry in entries}) < len(entries):
        raise Refused("`resume` answers one interrupt twice. Give one entry for each.")
    asks = {interrupts.interrupt_id(ask): ask for ask in state.asks.values()}
    for entry in entries:
        if (ask := asks.get(entry.interrupt_id)) is None:
            plan.stale.append(entry.interrupt_id)
        elif interrupts.is_interrupt(state, ask, rights):
            plan.decisions.append(interrupts.decision(state, ask, entry))
        else:
            raise Refused(f"Ask {ask.id} is not an interrupt, so it can't be decided from here. Leave it out.")


def _talk(plan: Plan, given: ag.RunAgentInput, transcript: Transcript, rights: Rights, if_busy: Any) -> None:
    if if_busy not in get_args(IfBusy):
        raise Refused(f'`forwardedProps.ifBusy` is "queue", "steer" or "interrupt", not {brief(if_busy, 40)}.')
    plan.if_busy = if_busy
    listed = [message for message in given.messages if message.role in m.ROLES]
    recorded = {message.id: message for message in transcript.messages} | transcript.said
    fresh = _first_new(listed, recorded)
    unsent = _overtaken(listed[:fresh], transcript) + listed[fresh:]
    plan.messages = [message for message in unsent if message.role == "user"]
    _check(plan.messages)
    earlier = listed[:fresh] if not recorded and plan.messages else []
    if rights.writes_history:
        plan.history = [m.as_chat_completions(message) for message in earlier]
        read_conversation(plan.history)
    elif earlier:
        plan.ignored.append("history")
    if given.state not in (None, {}):
        plan.ignored.append("state")
    instructions = [message for message in given.messages if message.role in ("system", "developer")]
    results = [message for message in listed[fresh:] if message.role == "tool"]
    rewritten = [
        message
        for message in listed[:fresh]
        if (said := transcript.said.get(message.id)) and m.substance(said) != m.substance(message)
    ]
    plan.ignored += [f"messages.{brief(message.id, 60)}" for message in (*instructions, *results, *rewritten)]


def _first_new(listed: list[ag.Message], recorded: dict[str, ag.Message]) -> int:
    """After the last that the session has, or had until an edit. With none, after the last that isn't the user's."""
    known = [index for index, each in enumerate(listed) if each.id in recorded or (recorded and m.is_own(each.id))]
    answered = [index for index, message in enumerate(listed) if message.role != "user"]
    return max(known or answered, default=-1) + 1


def _overtaken(earlier: list[ag.Message], transcript: Transcript) -> list[ag.Message]:
    """Those that a front end added during a run, which then went on. What precedes the first sent is history."""
    since = dropwhile(lambda message: message.id not in transcript.said, earlier)
    return [message for message in since if message.id not in transcript.said and not m.is_own(message.id)]


def _check(new: list[ag.Message]) -> None:
    if len(new) > MAX_NEW_MESSAGES:
        raise Refused(f"The run has {len(new):,} new messages, and the limit is {MAX_NEW_MESSAGES}. Join them.")
    seen: set[str] = set()
    for message in new:
        if not message.id or message.id in seen or m.is_own(message.id):
            raise m.refusal(message, f'needs an id of its own, which doesn\'t begin with "{m.OWN}"')
        if not (m.images_of(message) or m.text_of(message).strip()):
            raise m.refusal(message, "is empty")
        seen.add(message.id)


def _start(plan: Plan, given: ag.RunAgentInput, transcript: Transcript, start: Any) -> None:
    """A front end sends its state back with every run, so only the first may take that as an order to start."""
    if said := next((message for message in given.messages if message.role == "user"), None):
        raise m.refusal(said, "is for a graph, which takes its input as `state`")
    plan.ignored += [f"messages.{brief(message.id, 60)}" for message in given.messages]
    state = {} if given.state is None else given.state
    if start is not None:
        plan.start, plan.input = f"run:{given.run_id}", _object("forwardedProps.start", start)
    elif not (transcript.state.turns or given.resume):
        plan.start, plan.input = _FIRST_START, _object("state", state)
    if plan.start != _FIRST_START and state != {} and not same(state, views.values(transcript.state)):
        plan.ignored.append("state")


def _object(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise Refused(f'A graph\'s input, `{name}`, must be a JSON object, such as {{"name": "value"}}.')
    return value
