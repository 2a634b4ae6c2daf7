"""Open asks, each with all that deciding it takes."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from threadline.journal import tags
from threadline.journal.records import OpenAsk
from threadline.web.story import Facts, Story

CARDS = 10  # of one session, on one page


@dataclass(frozen=True)
class Card:
    session: str
    program: str
    ask: OpenAsk
    facts: Facts | None = None
    damage: str | None = None  # why there are no facts
    step: str = ""  # that of the item or subgraph that it comes from
    in_item: bool = False
    values: dict[str, Any] = field(default_factory=dict)  # the state of the graph that asks
    item: list[Any] = field(default_factory=list)  # or the one item of the function or agent that does
    answer_type: str | None = None
    changeable: bool = False


def cards(story: Story, ids: Iterable[str] | None = None) -> list[Card]:
    """Of these asks, or of all that are open."""
    return [_card(story, id) for id in (story.state.asks if ids is None else ids)]


def _card(story: Story, id: str) -> Card:
    state, place = story.state, story.places.by_ask[id].home
    ask = state.asks[id]
    step = state.steps.get(ask.step or "")
    values = place.values if place.parent else state.values if state.kind == "graph" else None
    is_call = step and step.planned.call_id is not None and not (step.question or ask.call)
    return Card(
        state.session,
        state.program,
        ask,
        story.facts[id],
        step=place.id,
        in_item=place.item is not None,
        values=tags.untagged(values or {}),
        item=[tags.untagged(place.given)] if place.kind == "item" and values is None else [],
        answer_type=state.answer_type(ask),
        changeable=bool(is_call and ask.cause != "breakpoint"),
    )
