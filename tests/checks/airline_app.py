"""The airline agent that tests/checks/airline.py runs. Its tools give recorded results and log every run."""

import inspect
import json
import os
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from threadline import Agent, Context, ToolError, tool
from threadline.logic.programs.program import Program

WRITES = ("book_reservation", "cancel_reservation", "send_certificate", "update_reservation_")
TOOL_SECONDS = 0.2  # long enough for a kill to land inside a tool, on either side of its effect


@dataclass(frozen=True)
class Event:
    """One line of the log that the check keeps for itself, apart from the journal."""

    session: str
    what: str  # "model", "began", "did", "approved" or "answered"
    position: int  # of the step's result among the recorded messages
    key: str = ""
    pid: int = field(default_factory=os.getpid)
    at: int = field(default_factory=time.time_ns)


class Log:
    """A file that several processes append whole lines to."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._path.touch()

    def add(self, event: Event) -> None:
        with self._path.open("ab", buffering=0) as file:
            file.write(json.dumps(asdict(event)).encode() + b"\n")

    def read(self, session: str) -> list[Event]:
        lines = self._path.read_text().split("\n")[:-1]
        return [Event(**json.loads(line)) for line in lines if f'"{session}"' in line]

    def tail(self, offset: int) -> tuple[list[Event], int]:
        """The events after `offset`, and the offset after them."""
        with self._path.open("rb") as file:
            file.seek(offset)
            lines = [line for line in file if line.endswith(b"\n")]
        return [Event(**json.loads(line)) for line in lines], offset + sum(map(len, lines))


@dataclass(frozen=True)
class RecordedCall:
    position: int
    name: str
    arguments: dict[str, Any]
    result: str

    @property
    def writes(self) -> bool:
        return self.name.startswith(WRITES)


@dataclass(frozen=True)
class Conversation:
    session: str
    messages: list[dict[str, Any]]

    @property
    def calls(self) -> list[RecordedCall]:
        found = []
        for position, message in enumerate(self.messages):
            if message["role"] == "tool":
                [made] = self.messages[position - 1]["tool_calls"]
                name, arguments = made["function"]["name"], json.loads(made["function"]["arguments"])
                found.append(RecordedCall(position, name, arguments, message["content"]))
        return found

    @property
    def replies(self) -> list[int]:
        """Where the model speaks. The recording stops before its last reply."""
        recorded = [index for index, message in enumerate(self.messages) if message["role"] == "assistant"]
        return [*recorded, len(self.messages)]


def read_conversations(folder: Path) -> list[Conversation]:
    rows = map(json.loads, (folder / "conversations.jsonl").read_text(encoding="utf-8").splitlines())
    return [Conversation(f"airline-{row['task']:02}", row["messages"]) for row in rows]


def make_agent(folder: Path, log: Log, framework: str) -> Program:
    calls = {conversation.session: conversation.calls for conversation in read_conversations(folder)}

    def recorded_tool(example: RecordedCall) -> Callable[..., str]:
        def run(ctx: Context, **arguments: Any) -> str:
            # A step is known by its key, so one that ran again under a new key would get the wrong call.
            seen = [event.key for event in log.read(ctx.session_id) if event.what == "began"]
            keys = list(dict.fromkeys([*seen, ctx.idempotency_key]))
            due = calls[ctx.session_id][keys.index(ctx.idempotency_key)]
            if (due.name, due.arguments) != (example.name, arguments):
                raise ToolError(f"{example.name}({arguments}) ran where the recording has {due}.")
            for what in ("began", "did"):
                log.add(Event(ctx.session_id, what, due.position, ctx.idempotency_key))
                time.sleep(TOOL_SECONDS / 2)
            return due.result

        hints = {"ctx": Context} | {name: type(value) for name, value in example.arguments.items()}
        run.__name__, run.__annotations__ = example.name, hints
        run.__signature__ = inspect.Signature(
            [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=hints[name]) for name in hints]
        )
        return run

    examples = {call.name: call for made in calls.values() for call in made}
    instructions = (folder / "instructions.md").read_text(encoding="utf-8")
    functions = {recorded_tool(example): example.writes for example in examples.values()}
    if framework != "threadline":
        from tests.checks.airline_hosted import hosted

        return hosted(framework, instructions, functions)
    tools = [tool(approval=writes, retry=10)(function) for function, writes in functions.items()]
    return Agent("airline", model="gpt-4o", instructions=instructions, tools=tools)


if "AIRLINE_LOG" in os.environ:  # set for the workers
    _folder, _log = Path(os.environ["AIRLINE_FOLDER"]), Log(Path(os.environ["AIRLINE_LOG"]))
    airline = make_agent(_folder, _log, os.environ["AIRLINE_FRAMEWORK"])
