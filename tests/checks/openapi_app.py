"""Programs whose sessions can take every request of the API many times over."""

from typing import Any

from pydantic import BaseModel

from threadline import Agent, Ask, Graph, Threadline, tool


@tool(approval=True)
def pay(amount: int = 0) -> str:
    return "Paid"


@tool
def enquire() -> Ask:
    return Ask("Which one?")


clerk = Agent("clerk", model="small", tools=[pay, enquire])


class Form(BaseModel):
    count: int = 0
    notes: Any = None


forms, broken = Graph("forms", Form), Graph("broken", Form)


@forms.step()
def fill(state: Form) -> dict:
    return {"count": state.count + 1}


@broken.step(retry=1)
def fail(state: Form) -> dict:
    raise ValueError("It always fails.")


plugin = Threadline(clerk, forms, broken)
