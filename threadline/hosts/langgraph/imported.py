"""Takes up a thread that was in the middle of a run in another saver."""

from typing import Any

from langgraph._internal._constants import ERROR, ERROR_SOURCE_NODE, INTERRUPT, RESUME, TASKS
from langgraph.pregel._loop import PregelLoop
from langgraph.pregel._task_status import read_task_statuses
from langgraph.types import Interrupt, _interrupt_id

from threadline.hosts.langgraph import questions
from threadline.hosts.langgraph.execution import Execution
from threadline.hosts.langgraph.messages import latest_calls
from threadline.hosts.langgraph.notes import TOP, Question
from threadline.hosts.langgraph.saver import Place, Record, decode_channel, messages_in


def take_up(execution: Execution, loop: PregelLoop) -> None:
    """Move its interrupts and their answers into the notes. If it was cut off, a person has to let it go on."""
    notes, latest = execution.notes, execution.latest(execution.top.thread)
    statuses = read_task_statuses(loop.checkpoint_pending_writes)
    cut_off = [
        task.name
        for id, task in loop.tasks.items()
        if not (id in statuses and (statuses[id].finished or statuses[id].interrupts))
    ]
    if cut_off:
        text = (
            f"This thread had stopped before the end of {', '.join(sorted(set(cut_off)))} when it was imported. "
            "Whatever that had already done may be done again if it goes on."
        )
        notes.questions["imported"] = Question(frame=TOP, node=cut_off[0], text=text, takes_answer=False)
    for namespace in sorted(latest, key=len, reverse=True):  # an interrupt is also written for each task around it
        place, record = Place(execution.top.thread, namespace), latest[namespace]
        writes = execution.writes(place, record)
        notes.imported.append(record["checkpoint"]["id"])
        for write in writes:
            if write.channel == RESUME and isinstance(write.value, list):
                notes.resumes[write.task] = write.value
        pending = [(w.task, w.channel, w.channel == INTERRUPT and decode_channel(INTERRUPT, w.value)) for w in writes]
        for task, status in read_task_statuses(pending).items():
            for interrupt in status.pending_interrupts:
                if interrupt.id not in notes.questions:
                    node = _node(namespace, record, task, interrupt, len(notes.resumes.get(task, ())))
                    calls = latest_calls(messages_in(record))
                    asked = questions.of_interrupt(
                        interrupt.id, node, interrupt.value, interrupt.response_schema, calls
                    )
                    notes.questions[interrupt.id] = asked
        handled = {write.task for write in writes if write.channel == ERROR_SOURCE_NODE}
        kept = [w for w in writes if w.channel not in (INTERRUPT, RESUME) and (w.channel != ERROR or w.task in handled)]
        execution.replace(place, record, kept)


def _node(namespace: str, record: Record, task: str, interrupt: Interrupt[Any], answers: int) -> str:
    """An interrupt's id is made from its node's name."""
    names = [name.removeprefix("branch:to:") for name in record["values"] if name.startswith("branch:to:")]
    names += [name.rpartition(":")[2] for name in record["values"] if name.startswith("join:")]
    names += [send.node for send in decode_channel(TASKS, record["values"].get(TASKS, []))]
    for name in names:
        own = f"{namespace}|{name}:{task}" if namespace else f"{name}:{task}"
        if interrupt.id in (_interrupt_id(own, 0), _interrupt_id(own, answers)):
            return str(name)
    return "interrupt"
