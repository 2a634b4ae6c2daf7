"""The joke graph's state and steps. A step returns the fields that it changes."""

from pydantic import BaseModel

from activities.model import MODEL
from threadline import Context


class Joke(BaseModel):
    topic: str
    joke: str = ""
    explanation: str = ""


async def write_joke(state: Joke, ctx: Context) -> dict[str, str]:
    return {"joke": await ctx.llm(f"Tell a short joke about {state.topic}", model=MODEL)}


async def explain_joke(state: Joke, ctx: Context) -> dict[str, str]:
    return {"explanation": await ctx.llm(f"Explain this joke in a sentence: {state.joke}", model=MODEL)}
