"""What the model was given at each call, worked out from the journal."""

from collections.abc import Iterable, Iterator

from threadline.journal import entries as e
from threadline.journal.checkpoint import Checkpoint
from threadline.journal.records import Message, Record
from threadline.logic.state import State


class ModelInput(Record):
    checkpoint: str  # the one that holds the call's end
    step: str
    attempt: int
    agent: str
    place: str | None = None  # the subgraph or item that the agent works in
    model: str | None
    instructions: str | None
    tools: list[str]
    messages: list[Message]


def model_inputs(checkpoints: Iterable[Checkpoint]) -> Iterator[ModelInput]:
    state = State()
    for checkpoint in checkpoints:
        for entry in checkpoint.entries:
            if isinstance(entry, e.Finished | e.Faulted) and (step := state.steps[entry.step]).traits.calls_model:
                thread = state.threads[step.planned.thread or e.MAIN]
                definition = state.agent_definition(thread.agent)
                declared = definition.instructions if definition else None
                instructions, messages = (
                    declared if thread.instructions is None else thread.instructions,
                    thread.visible(),
                )
                if step.traits.summarises:
                    instructions, messages = thread.summary_prompt(step.arguments or {})
                yield ModelInput(
                    checkpoint=checkpoint.id,
                    step=step.id,
                    attempt=entry.attempt,
                    agent=thread.agent,
                    place=step.place or None,
                    model=step.running.entry.model if step.running else None,
                    instructions=instructions,
                    tools=[tool.name for tool in definition.tools] if definition and step.traits.replies else [],
                    messages=messages,
                )
            state.apply(entry, checkpoint.at, checkpoint.run)
