"""schemathesis against `threadline web`, with a worker: no 500, and no reply that differs from the document.

`python -m tests.checks.openapi [OPTION...]` passes its options on, as in `--seed 7 --max-examples 200`.
"""

import asyncio
import os
import sys
import tempfile
from collections import Counter, defaultdict
from contextlib import ExitStack, chdir, closing
from itertools import count
from pathlib import Path

import schemathesis
from schemathesis.cli import schemathesis as command

from tests.support import ROOT
from threadline import Client
from threadline.edges.devserver.processes import LOOPBACK, Child, free_port, is_listening
from threadline.testing import ScriptedModel, Server, WorkerProcess, call
from threadline.testing.server import isolate

TOKEN = "for-this-check"
CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,response_headers_conformance,"
    "response_schema_conformance,unsupported_method"
)
CALLS = {"approve": "pay", "reject": "pay", "answer": "enquire"}  # a session of each name asks about that tool
# By a route's last word, the session that can take it. The others go to one with asks.
SESSIONS = {name: name for name in ("messages", "start", "notify", "edit", "resume", "cancel", *CALLS)}
SESSIONS["fork"] = "edit"


def script(request):
    last = request.messages[-1]["content"]
    name = next((tool for route, tool in CALLS.items() if last == f"Ask to {route}"), None)
    return [call(name) for _ in range(40)] if name else "Noted."


async def make_sessions():
    with closing(Client()) as client:
        await asyncio.gather(
            client.session("messages", "clerk").send("Hello"),
            *(client.session(route, "clerk").send(f"Ask to {route}") for route in CALLS),
            *(client.session(id, "forms").start() for id in ("start", "notify", "edit")),
            *(client.session(id, "broken").start() for id in ("resume", "cancel")),
        )


def make_acceptable(body, unique):
    """Mend what a schema can't tell a generator. A value of the wrong type stays wrong."""
    body.pop("program", None)
    body.pop("labels", None)  # which a session that exists must have already
    for key in ("text", "new_id", "threadId"):
        if isinstance(body.get(key), str):
            body[key] += unique
    for key in ("input", "set"):
        if isinstance(body.get(key), dict):
            body[key] = {"notes": body[key]}  # the one field that takes anything
    if body.get("messages") == []:
        body["messages"] = [{"id": unique, "role": "user", "content": "Hello"}]


def aim(client):
    """A made-up id finds nothing, so three requests in four get real names. Returns the statuses, by operation."""
    statuses, numbers, names = defaultdict(Counter), count(), count()

    @schemathesis.hook
    def before_call(context, case, kwargs):
        word, path = case.operation.path.rpartition("/")[2], case.path_parameters
        if word == "events" and str(case.query.get("follow")).lower() != "false":
            case.query["follow"] = "false"  # or it would never end
        if next(numbers) % 4 == 0:
            return
        if "id" in path:
            path["id"] = SESSIONS.get(word, "approve")
            case.query.pop("session", None)
        if "ask" in path:
            path["ask"] = next((ask.id for ask in client.store.catalog.get(path["id"]).asks), "a1")
        if "program" in path:
            path["program"] = "clerk"
            case.query.pop("label", None)
        if isinstance(case.body, dict):
            make_acceptable(case.body, str(next(names)))

    @schemathesis.hook
    def after_call(context, case, response):
        statuses[case.operation.label][response.status_code] += 1

    return statuses


def main():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="threadline-openapi-")))
        server, model = stack.enter_context(Server()), stack.enter_context(ScriptedModel(script, record=False))
        isolate(server.address, folder)
        for name in [name for name in os.environ if name.startswith(("OPENAI_", "OTEL_"))]:
            del os.environ[name]
        os.environ.update(model.env, THREADLINE_WEB_TOKEN=TOKEN, NO_PROXY=LOOPBACK, PYTHONPATH=str(ROOT))
        port = free_port()
        web = Child([sys.executable, "-m", "threadline", "web", "--port", str(port)], folder / "web.log", os.environ)
        stack.callback(web.kill)
        worker = WorkerProcess("tests.checks.openapi_app", cwd=ROOT)
        stack.callback(worker.kill)
        worker.start()
        asyncio.run(make_sessions())
        if not web.wait_until(lambda: is_listening(LOOPBACK, port), 120):
            sys.exit(web.output)
        statuses = aim(stack.enter_context(closing(Client())))
        stack.enter_context(chdir(folder))  # where it leaves its caches
        options = f"--checks {CHECKS} --phases coverage,fuzzing --seed 1 --max-examples 10 --warnings off --no-shrink"
        try:
            command(
                [
                    *("run", f"http://{LOOPBACK}:{port}/api/v1/openapi.json", *options.split()),
                    *("--suppress-health-check", "all", "--request-timeout", "120"),
                    *("--header", f"Authorization: Bearer {TOKEN}", *sys.argv[1:]),
                ]
            )
        except SystemExit as end:
            failed = bool(end.code)
        for operation, found in sorted(statuses.items()):
            print(f"{operation}: {', '.join(f'{number} of {status}' for status, number in sorted(found.items()))}")
        if failed or "Traceback" in web.output:
            sys.exit(web.output or 1)
        if missed := [operation for operation, found in statuses.items() if not found[200] + found[202]]:
            sys.exit(f"No request was carried out, so little was checked, for: {', '.join(missed)}")


if __name__ == "__main__":
    main()
