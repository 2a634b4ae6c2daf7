"""The agents whose sessions are saved from format 2 on. Saved sessions go on under them, so only add to them."""

from tests.support import blocking_gate, gate, note
from threadline import Agent, Approval, Ask, Blocked, Context, File, tool
from threadline.testing import call

MODEL = "conversations"


def screen(text: str) -> str:
    if "secret" in text:
        raise Blocked("I can't help with that.")
    return text.replace("4111", "[card]")


@tool
def which_order() -> Ask:
    return Ask("Which order is it?")


@tool
async def statement(ctx: Context) -> list:
    await ctx.memory.put(("customers", "ada"), "statement", {"sent": True})
    return [File(b"date,amount\n", "text/csv", "statement.csv"), File(b"%PDF-1.4", "application/pdf", "statement.pdf")]


@tool(approval=Approval(count=2))
def credit(amount: int) -> str:
    return f"Credited {amount}."


@tool(idempotent=False, timeout=0.2)
def slow_wire() -> str:
    blocking_gate("slow_wire")
    return "Wired late."


@tool(idempotent=False)
async def wire() -> str:
    note("wire")
    await gate("wire")
    return "Wired."


billing = Agent("billing", model=MODEL, description="Explains charges.", tools=[which_order, statement, credit])
triage = Agent("triage", model=MODEL, handoffs=[billing], check_input=screen, check_output=screen)
teller = Agent("teller", model=MODEL, tools=[slow_wire, wire])

PROGRAMS = [triage, teller]


def script(request):
    """Calls the tool that the customer names, and then repeats its result."""
    if "transfer_to_billing" in request.tools:
        return call("transfer_to_billing")
    last = request.messages[-1]
    if last["role"] == "tool" and request.messages[-2].get("tool_calls"):
        if request.messages[-2]["tool_calls"][0]["function"]["name"] != "transfer_to_billing":
            return f"Result: {last['content']}"
        last = request.messages[-3]
    if last["content"] in request.tools:
        return call("credit", amount=5) if last["content"] == "credit" else call(last["content"])
    return "Noted."
