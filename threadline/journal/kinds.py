"""What each kind of step means. Other code asks for a trait, and never for a kind by name."""

from dataclasses import dataclass
from typing import Literal

StepKind = Literal[
    "model", "summary", "tool", "graph", "agent", "map", "subgraph", "item", "undo", "notify", "check", "host", "pause"
]
"""What sort of work a step is."""


@dataclass(frozen=True, kw_only=True)
class Traits:
    label: str = "{name}"  # of an attempt in the Temporal UI, from the step's `name` and `model`
    replies: bool = False  # its result is the next message of its thread
    summarises: bool = False  # its result stands in for the messages that a trim cuts
    calls_tool: bool = False  # it runs the tool of its name on its arguments
    returns_update: bool = False  # it runs the graph step of its name on the state
    takes_item: bool = False  # it runs the function of the map of its name on one item
    undoes: bool = False  # it runs the undo of the graph step of its name
    checks: bool = False  # it judges a message, before that goes any further
    opens_map: bool = False  # it has no attempts of its own: each item is a step
    opens_frame: bool = False  # it has no attempts of its own: a graph runs in a frame with the step's id
    opens_thread: bool = False  # it has no attempts of its own: an agent works in a thread with the step's id
    hosts: bool = False  # it runs another framework on, from that one's saved state
    inline: bool = False  # such a framework came to it, and its attempts are part of the hosting step's activity
    prompts: bool = False  # it is that framework's model call, whose reply joins no thread by itself
    pauses: bool = False  # it is that framework's own pause, and has an ask in place of attempts
    background: bool = False  # it goes on while the session rests or has failed, and isn't shown as its work

    @property
    def calls_model(self) -> bool:
        return self.replies or self.summarises or self.prompts

    @property
    def runs_function(self) -> bool:
        """Whether its attempts run a function of the program's, which may have effects."""
        return self.calls_tool or self.returns_update or self.takes_item

    @property
    def holds_steps(self) -> bool:
        """Whether other steps do its work."""
        return self.opens_thread or self.opens_frame or self.opens_map

    @property
    def declared(self) -> bool:
        """Whether its name is one of the program's tools or graph steps."""
        return self.runs_function or self.holds_steps


TRAITS: dict[StepKind, Traits] = {
    "model": Traits(replies=True, label="{model}"),
    "summary": Traits(summarises=True, label="summary by {model}"),
    "tool": Traits(calls_tool=True),
    "graph": Traits(returns_update=True),
    "agent": Traits(opens_thread=True),
    "map": Traits(opens_map=True),
    "subgraph": Traits(opens_frame=True),
    "item": Traits(takes_item=True),
    "undo": Traits(returns_update=True, undoes=True, label="undo {name}"),
    "notify": Traits(background=True, label="on_ask {name}"),
    "check": Traits(checks=True),
    "host": Traits(hosts=True),
    "pause": Traits(inline=True, pauses=True),
}

INLINE_TRAITS: dict[StepKind, Traits] = {
    "model": Traits(inline=True, prompts=True),
    "tool": Traits(inline=True, calls_tool=True),
    "pause": TRAITS["pause"],
}
