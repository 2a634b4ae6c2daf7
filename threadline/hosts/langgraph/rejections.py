"""A call with no result, where it was made with only its arguments, so that no message can say so."""

from collections.abc import Iterator
from contextlib import contextmanager
from uuid import uuid4

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import ToolException
from langgraph.channels import LastValue
from langgraph.pregel._loop import PregelLoop
from langgraph.pregel._write import ChannelWrite
from langgraph.types import PregelExecutableTask

from threadline.hosts.langgraph.frames import Frame
from threadline.hosts.langgraph.messages import latest_calls

_UNKNOWN = "This call has no result, since another beside it was stopped. It may not have run."


class Rejected(ToolException):
    def __init__(self, words: str, call_id: str | None) -> None:
        super().__init__(words)
        self.call_id = call_id


@contextmanager
def held(frame: Frame, task: PregelExecutableTask) -> Iterator[None]:
    """Around a node's code. If all that can come next is the model's turn, `tell_model` takes the node's place."""
    try:
        yield
    except Rejected as error:
        assert frame.graph
        is_its_call = any(call["id"] == error.call_id for call in latest_calls(task.input, unanswered=True))
        if not (is_its_call and _only_goes_back(frame.graph.loop, task)):
            raise
        frame.is_rejected = True


def tell_model(frame: Frame, task: PregelExecutableTask, config: RunnableConfig) -> None:
    if frame.is_rejected and not frame.paused:
        results = []
        for call in latest_calls(task.input, unanswered=True):
            text, status = frame.results.get(call["id"], (_UNKNOWN, "error"))
            results.append(ToolMessage(text, tool_call_id=call["id"], id=str(uuid4()), status=status))
        for writer in task.writers:
            writer.invoke({"messages": results}, config)


def _only_goes_back(loop: PregelLoop, task: PregelExecutableTask) -> bool:
    """To the node that ran before it. Any other might take it that this one has done its work."""
    if "messages" not in loop.channels or isinstance(loop.channels["messages"], LastValue):
        return False
    writers = [writer for writer in task.writers if isinstance(writer, ChannelWrite)]
    channels = {getattr(write, "channel", "") for writer in writers for write in writer.writes} - {""}
    seen = {node: max(own.values()) for node, own in loop.checkpoint["versions_seen"].items() if own}
    ran = {node: version for node, version in seen.items() if node in loop.nodes}
    before = {f"branch:to:{node}" for node, version in ran.items() if version == max(ran.values())}
    return len(writers) == len(task.writers) and bool(channels) and channels <= before
