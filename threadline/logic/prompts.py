"""What the model was given at each call, worked out from the journal."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from threadline.journal import entries as e
from threadline.journal.checkpoint import Checkpoint
from threadline.journal.records import Message, Record
from threadline.logic.state import State
from threadline.logic.step import Step


class ModelInput(Record):
    """What the model was given at one call of an agent."""

    checkpoint: str
    """The checkpoint that holds the call's end."""
    step: str
    """The id of the call's step."""
    attempt: int
    """The attempt's number."""
    agent: str
    """The agent's name."""
    place: str | None = None
    """The subgraph or item that the agent works in."""
    model: str | None
    """The model's name."""
    instructions: str | None
    """The system prompt."""
    tools: list[str]
    """The names of the tools that it was offered."""
    messages: list[Message]
    """The conversation, as it saw it."""


@dataclass(frozen=True)
class Request:
    """A hosted model call's. Where the store has lost a part, the sentence that says so stands for it."""

    instructions: str | None
    tools: list[str]
    saved: list[Any]  # its messages, as JSON

    @classmethod
    def of(cls, step: Step) -> "Request":
        whole: Any = step.request if isinstance(step.request, dict) else {"messages": step.request or []}
        tools, saved = (
            [part] if isinstance(part := whole.get(key, []), str) else part for key in ("tools", "messages")
        )
        return cls(whole.get("instructions"), tools, saved)

    def messages(self, start: int = 0) -> list[Message]:
        return [
            Message(role="user", content=item) if isinstance(item, str) else Message.model_validate(item)
            for item in self.saved[start:]
        ]


def model_inputs(checkpoints: Iterable[Checkpoint]) -> Iterator[ModelInput]:
    state = State()
    for checkpoint in checkpoints:
        for entry in checkpoint.entries:
            if isinstance(entry, e.Finished | e.Faulted) and (step := state.steps[entry.step]).traits.calls_model:
                yield ModelInput(
                    checkpoint=checkpoint.id,
                    step=step.id,
                    attempt=entry.attempt,
                    place=step.place or None,
                    model=step.running.entry.model if step.running else None,
                    **(_recorded if step.traits.prompts else _of_thread)(state, step),
                )
            state.apply(entry, checkpoint.at, checkpoint.run)


def _recorded(state: State, step: Step) -> dict[str, Any]:
    request, agent = Request.of(step), step.planned.agent or state.program
    return {
        "agent": agent,
        "instructions": request.instructions,
        "tools": request.tools,
        "messages": request.messages(),
    }


def _of_thread(state: State, step: Step) -> dict[str, Any]:
    thread = state.threads[step.planned.thread or e.MAIN]
    definition = state.agent_definition(thread.agent)
    declared = definition.instructions if definition else None
    instructions, messages = declared if thread.instructions is None else thread.instructions, thread.visible()
    if step.traits.summarises:
        instructions, messages = thread.summary_prompt(step.arguments or {})
    tools = [tool.name for tool in definition.tools] if definition and step.traits.replies else []
    return {"agent": thread.agent, "instructions": instructions, "tools": tools, "messages": messages}
