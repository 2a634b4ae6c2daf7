"""LangGraph's interrupts and the approval middleware's requests, as our asks."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from langchain_core.messages import ToolCall as ModelsCall

from threadline.hosts.langgraph.codec import encode
from threadline.hosts.langgraph.messages import shown
from threadline.hosts.langgraph.notes import Notes, Question, Review
from threadline.journal.values import as_text, brief
from threadline.logic.programs.adapter import Paused, Run, ToolCall

_TEXT_KEYS = ("question", "message", "prompt", "text", "description")
_USUAL_WORDS = "Tool execution requires approval"


def of_interrupt(frame: str, node: str, value: Any, schema: Any, calls: Sequence[ModelsCall]) -> Question:
    """`calls` are those of the last reply, among which the middleware's are."""
    value = shown(value)
    fields = value if isinstance(value, dict) else {}
    text = next((fields[key] for key in _TEXT_KEYS if isinstance(fields.get(key), str)), None)
    text = value if isinstance(value, str) else text or brief(value, 400)
    try:
        reviews = list(_reviews(fields, schema, calls))
    except (KeyError, TypeError, ValueError):  # the application's own, which only looks like the middleware's
        reviews = []
    if schema and not reviews:
        text += f" (The answer's schema: {brief(shown(schema), 1000)})"
    batched = "action_requests" in fields
    return Question(frame=frame, node=node, text=text, value=value, reviews=reviews, batched=batched)


def _reviews(value: dict[str, Any], schema: Any, calls: Sequence[ModelsCall]) -> Iterator[Review]:
    if value.get("type") == "tool_approval":
        forms = [schema, *schema.get("$defs", {}).values()] if schema else []
        kinds = [kind for form in forms if (kind := form.get("properties", {}).get("type", {}).get("const"))]
        if kinds:
            yield _review(value["tool_call_id"], value, kinds)
    elif "action_requests" in value:
        left = [(call["name"], shown(call["args"]), call["id"]) for call in calls]
        for request, config in zip(value["action_requests"], value["review_configs"], strict=True):
            *_, id = left.pop([call[:2] for call in left].index((request["name"], request["args"])))
            yield _review(id or "", request, config["allowed_decisions"])


def _review(id: str, request: dict[str, Any], decisions: list[str]) -> Review:
    name, arguments, description = request["name"], request["args"], request.get("description", "")
    own_words = description.partition(f"\n\nTool: {name}\nArgs: ")[0].removeprefix(_USUAL_WORDS)
    return Review(id=id, name=name, arguments=arguments, decisions=decisions, description=own_words)


def is_waiting(notes: Notes, frame: str) -> bool:
    return any(question.frame == frame and not question.answered for question in list(notes.questions.values()))


async def ask_all(run: Run, notes: Notes) -> bool:
    """Open each question's ask, or note its answer. Returns whether there was an answer."""
    has_answer = False
    for key, question in notes.questions.items():
        if not question.answered:
            try:
                answer = await _answer(run, f"{key} {question.round}", question)
            except Paused:
                continue
            question.answer, question.answered, has_answer = encode(answer, "The answer"), True, True
    return has_answer


async def _answer(run: Run, scope: str, question: Question) -> Any:
    if not question.reviews:
        text = f"{question.problem} {question.text}" if question.problem else question.text
        return await run.ask(scope, question.node, text, question.value, takes_answer=question.takes_answer)
    decisions = []
    for review in question.reviews:
        try:
            decisions.append(await _decision(run, scope, review, question.node))
        except Paused:
            continue  # so that the others open too
    if len(decisions) < len(question.reviews):
        raise Paused
    return {"decisions": decisions} if question.batched else decisions[0]


async def _decision(run: Run, scope: str, review: Review, node: str) -> dict[str, Any]:
    """In the middleware's words. Where it takes none that fit, it lets the call by, and `Run.tool` holds to ours."""
    takes = review.decisions
    if "approve" not in takes and "edit" not in takes and "respond" in takes:  # the person is the tool
        text = f"{review.name}: {brief(review.arguments, 400)}"
        answer = await run.ask(f"{scope} {review.id}", review.name, text, review.arguments)
        return {"type": "respond", "message": as_text(shown(answer))}
    call = ToolCall(scope, review.name, review.arguments, review.id, node, needs_approval=True)
    verdict = await run.approval(replace(call, hint=review.description or None, editable="edit" in takes))
    if verdict.outcome != "approved" and "reject" in takes:
        return {"type": "reject"} | ({"message": verdict.reason} if verdict.reason else {})
    if "edit" in takes and (verdict.note or "approve" not in takes):
        return {"type": "edit", "edited_action": {"name": review.name, "args": verdict.arguments}}
    return {"type": "approve" if "approve" in takes else "reject"}
