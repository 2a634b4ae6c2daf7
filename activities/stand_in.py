"""A few rules that play the model's part over loopback HTTP, so that the application runs with no key."""

import json
import re
from decimal import Decimal
from functools import cache
from typing import TYPE_CHECKING

from threadline.testing import ModelRequest, ScriptedModel, ToolCall, call

if TYPE_CHECKING:
    from openai import AsyncOpenAI

HELP = (
    "I am a scripted stand-in for a model. "
    'Try "Please refund order A-1001", "I prefer email", '
    '"Where is order A-1003?" or "What was I charged for A-1002?"'
)


def reply(request: ModelRequest) -> str | ToolCall:
    start = max(index for index, message in enumerate(request.messages) if message["role"] == "user")
    text, turn = request.messages[start]["content"], request.messages[start + 1 :]
    if not request.tools:
        if text.startswith("Explain"):
            return "It blames the absence on a crash, and takes for granted that nothing was lost."
        return f"Why did the {text.partition(' about ')[2]} never finish? It wasn't checkpointed."
    called = [made["function"]["name"] for message in turn for made in message.get("tool_calls", [])]
    results = dict(zip(called, (m["content"] for m in turn if m["role"] == "tool"), strict=True))
    about_a_charge = bool(re.search(r"charge|bill", text.lower()))
    handoff = "transfer_to_billing" if about_a_charge else "transfer_to_support"
    return call(handoff) if handoff in request.tools else _next_move(text, results, about_a_charge)


def _next_move(text: str, results: dict[str, str], is_billing: bool) -> str | ToolCall:
    """The next move in a turn, given what each tool has returned so far."""
    if (prefers := "prefer" in text.lower() and not is_billing) and "remember" not in results:
        return call("remember", key="preference", fact=text)
    if not (named := re.search(r"\b[A-Z]-\d+", text.upper())):
        return "I'll remember that." if prefers else HELP
    if "look_up_order" not in results:
        return call("look_up_order", order_id=named[0])
    if not results["look_up_order"].startswith("{"):
        return results["look_up_order"]
    order = json.loads(results["look_up_order"])
    if "refund" not in text.lower():
        if is_billing:
            return f"Billing here. You were charged {order['paid']} for order {order['id']}."
        if "recall" not in results:
            return call("recall")
        known = "".join(f' You told us: "{item["fact"]}"' for item in json.loads(results["recall"]))
        return f"Order {order['id']} ({order['item']}) is {order['status']}.{known}"
    if "issue_refund" in results:
        return results["issue_refund"]
    asked = re.search(r"\$(\d+(\.\d+)?)", text)
    amount = Decimal(asked[1]) if asked else Decimal(order["paid"]) - Decimal(order["refunded"])
    if not amount:
        return f"There is nothing to refund on order {order['id']}."
    return call("issue_refund", order_id=order["id"], amount=amount)


@cache
def _url() -> str:
    return ScriptedModel(reply, record=False).__enter__().url  # it serves until the process ends


def client() -> "AsyncOpenAI":
    from openai import AsyncOpenAI

    return AsyncOpenAI(base_url=_url(), api_key="none", max_retries=0)
