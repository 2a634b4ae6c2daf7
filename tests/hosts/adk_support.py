"""ADK's own OpenAI client, pointed at a ScriptedModel, and ADK's own way to run an agent."""

import asyncio
import json

from google.adk.apps import App
from google.adk.integrations.openai import OpenAILlm
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.genai import types
from openai import AsyncOpenAI

from threadline.hosts.adk.level import current


def scripted(model=None, name="gpt-4o"):
    """A model for an ADK agent. With no ScriptedModel, it goes by OPENAI_BASE_URL, as in a worker process."""
    where = {"base_url": model.url, "api_key": model.env["OPENAI_API_KEY"]} if model else {}
    return OpenAILlm(model=name, client=AsyncOpenAI(max_retries=0, **where))


class Alone:
    """One ADK session, without threadline."""

    def __init__(self, agent, sessions=None, *, app="desk", user="dana", id="s", state=None, run_config=None):
        given = {"app": agent} if isinstance(agent, App) else {"node": agent, "app_name": app}
        self.runner = Runner(**given, session_service=sessions or InMemorySessionService())
        self.ids, self.first_state, self.run_config = {"user_id": user, "session_id": id}, state, run_config
        self.events = []

    async def session(self):
        service, ids = self.runner.session_service, {"app_name": self.runner.app_name, **self.ids}
        return await service.get_session(**ids) or await service.create_session(**ids, state=self.first_state)

    async def send(self, *parts):
        """The last text of the run."""
        await self.session()
        content = types.Content(role="user", parts=[types.Part(text=p) if isinstance(p, str) else p for p in parts])
        run = self.runner.run_async(**self.ids, new_message=content, run_config=self.run_config)
        self.events = [event async for event in run if not event.partial]
        said = [part for event in self.events if event.content for part in event.content.parts or ()]
        return next((part.text for part in reversed(said) if part.text), None)

    async def respond(self, **response):
        """Give this response to each long-running call of the last run, such as a request for confirmation."""
        calls = [c for e in self.events for c in e.get_function_calls() if c.id in (e.long_running_tool_ids or ())]
        responses = [types.FunctionResponse(id=call.id, name=call.name, response=response) for call in calls]
        return await self.send(*(types.Part(function_response=made) for made in responses))


def script(says):
    """Replies by the first word of the instruction, in order. The same request gets the same reply."""
    seen = {}

    def reply(request):
        who = next(iter((request.instructions or "").split()), "")
        asked = seen.setdefault(who, {})
        return says[who][min(asked.setdefault(json.dumps(request.body), len(asked)), len(says[who]) - 1)]

    return reply


def crashing(hosted):
    """The program, cut off just before and just after each save within a run of ADK's runner."""
    hosted.adapter = _Crashing(hosted.adapter)
    return hosted


class _Crashing:
    def __init__(self, adapter):
        self.adapter, self.crashes = adapter, 0

    def __getattr__(self, name):
        return getattr(self.adapter, name)

    async def advance(self, run):
        crashing = self

        class Doomed:
            def __getattr__(self, name):
                return getattr(run, name)

            async def save(self, savepoint):
                if current.get() is None:  # as for a call that has begun, which is seen through
                    await run.save(savepoint)
                    return
                if crashing.crashes % 2 or not savepoint.saved["leg"]:
                    await run.save(savepoint)
                if savepoint.saved["leg"]:
                    crashing.crashes += 1
                    advancing.cancel()
                    await asyncio.Future()

        advancing = asyncio.create_task(self.adapter.advance(Doomed()))
        await asyncio.wait([advancing])
        if advancing.cancelled():
            raise RuntimeError("crashed")
        return advancing.result()


async def through_crashes(session, view):
    while view.status == "failed" and "crashed" in view.error:
        view = await session.resume()
    assert view.status != "failed", view.error
    return view
