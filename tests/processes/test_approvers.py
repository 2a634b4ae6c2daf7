"""`Approval`: several approvers, roles, escalation, and what an approval covers."""

from datetime import timedelta
from uuid import uuid4

import pytest
from pydantic import BaseModel

from tests.processes.rig import Run
from threadline import Agent, Approval, Ask, Context, Goto, Graph, Wait, tool
from threadline.errors import DefinitionError
from threadline.logic.forks import repeated_effects

FINANCE = ["finance"]


def clerk(paid, approval, **options):
    @tool(approval=approval)
    def pay(amount: int, ctx: Context):
        paid.append((amount, [made.by for made in ctx.decisions]))

    return Agent("clerk", model="m", tools=[pay], **options)


def paying(amount=50_000, auto=True, on_ask=None, **terms):
    def model(messages):
        return messages[-1].content if messages[-1].role == "tool" else [("pay", f'{{"amount": {amount}}}')]

    approval = Approval(**{"when": lambda args: args["amount"] > 10_000, "count": 2} | terms)
    run = Run(clerk(paid := [], approval, on_ask=on_ask), model, auto)
    run.send("message", text="Pay")
    if not auto:
        run.run("model")
    return run, paid


def test_below_the_threshold_nobody_is_asked():
    assert paying(10_000)[1] == [(10_000, [])]


@pytest.mark.parametrize("again", ["dana", "Dana", " dana ", "da\u200bna", "\uff44ana"])
def test_one_person_approving_twice_pays_nothing(again):
    run, paid = paying()
    assert run.decide("approve", "dana") is None
    assert "has approved ask a1 already" in run.decide("approve", again)
    assert "say who decides" in run.decide("approve", None)
    assert (paid, [made.by for made in run.view.asks[0].approvals]) == ([], ["dana"])
    run.decide("approve", "lee")
    assert paid == [(50_000, ["dana", "lee"])]


def test_one_rejection_rejects():
    run, paid = paying(roles=FINANCE)
    run.decide("approve", "dana", roles=FINANCE)
    run.decide("reject", "lee")
    assert (paid, run.view.reply) == ([], "This call was rejected and did not run.")


def test_an_approver_needs_a_role_and_after_escalation_another_will_do():
    told = []
    terms = {"roles": FINANCE, "escalate_after": timedelta(days=1), "escalate_to": ["cfo"]}
    run, paid = paying(on_ask=lambda notice: told.append((notice.event, notice.ask.roles)), **terms)
    assert "with the role finance, and dana gave none" in run.decide("approve", "dana")
    assert "gave cfo" in run.decide("approve", "kim", roles=["cfo"])
    run.decide("approve", "dana", roles=["sales", "finance"])
    run.later(days=1)
    run.decide("approve", "kim", roles=["cfo"])
    assert (paid, told) == ([(50_000, ["dana", "kim"])], [("opened", FINANCE), ("escalated", ["finance", "cfo"])])


def test_changed_arguments_void_earlier_approvals():
    run, paid = paying()
    run.decide("approve", "dana")
    run.decide("approve", "lee", arguments={"amount": 90_000})
    (ask,) = run.view.asks
    assert (paid, ask.id, ask.arguments, [made.by for made in ask.approvals]) == ([], "a2", {"amount": 90_000}, ["lee"])
    assert "settled already" in run.decide("approve", "kim", ask="a1")
    run.decide("approve", "dana")
    assert paid == [(90_000, ["lee", "dana"])] and "changed the arguments" in run.view.reply


def test_running_a_call_again_takes_as_many_approvers():
    run, paid = paying(auto=False)
    for by in ("dana", "lee"):
        run.decide("approve", by)
    run.kill("pay")
    run.decide("approve", "dana")
    assert (run.finish().view.asks[0].kind, paid) == ("unknown_outcome", [])
    run.decide("approve", "lee")
    assert [amount for amount, _ in run.finish() and paid] == [50_000]


def test_a_deploy_that_asks_for_more_approvers_holds_for_a_call_that_hasnt_run():
    run, paid = paying(count=1, auto=False)
    run.decide("approve", "dana")
    run.deploy(clerk(paid, Approval(count=2))).finish()
    assert (paid, run.view.asks[0].count) == ([], 2)


def test_a_fork_has_no_approvals():
    run, _ = paying()
    run.decide("approve", "dana")
    assert run.fork().view.asks[0].approvals == []


class Bill(BaseModel):
    amount: int = 50_000
    memo: str = ""
    ok: bool = False
    limit: int = 0
    paid: list[str] = []


def bill(into="ok", then=None, **options):
    graph = Graph("bill", Bill)
    graph.step(name="ask")(
        lambda s: Ask("Pay it?", into=into, approval=Approval(count=2), covers=["amount"], **options)
    )
    graph.step(name="hold", after="ask")(lambda s: then)
    graph.step(name="pay", after="hold")(lambda s, ctx: {"paid": [f"{d.by} {d.value}" for d in ctx.decisions]})
    return Run(graph).start()


def test_an_answer_is_one_approval_like_any_other():
    run = bill()
    run.decide("answer", "dana", value=True)
    assert "already" in run.decide("approve", "dana") and run.view.asks[0].arguments == {"amount": 50_000}
    run.decide("approve", "lee")
    assert run.values["paid"] == ["dana True", "lee True"]


def test_one_no_settles_a_question():
    run = bill()
    run.decide("approve", "dana")
    run.decide("reject", "lee")
    assert (run.values["ok"], run.values["paid"]) == (False, ["dana True", "lee False"])


def test_answers_must_agree():
    run = bill("limit")
    for by, value in (("dana", 5), ("lee", 6), ("dana", 6)):
        assert run.view.status == "waiting" and run.decide("answer", by, value=value) is None
    assert (run.values["limit"], run.values["paid"]) == (6, ["lee 6", "dana 6"])


def test_an_edit_of_a_covered_field_voids_approvals_and_another_edit_doesnt():
    run = bill()
    run.decide("approve", "dana")
    run.send("edit", set={"memo": "urgent"})
    assert len(run.view.asks[0].approvals) == 1
    run.send("edit", set={"amount": 90_000})
    assert [(ask.id, ask.arguments, ask.approvals) for ask in run.view.asks] == [("a2", {"amount": 90_000}, [])]


@pytest.mark.parametrize("forks", [False, True])
def test_an_edit_after_the_last_approval_holds_every_step_until_it_is_approved_again(forks):
    run = bill(then=Wait("go"))
    for by in ("dana", "lee"):
        run.decide("approve", by)
    if forks:
        run = run.fork(set={"amount": 90_000})
    else:
        run.send("edit", set={"amount": 90_000})
    run.notify("go")
    assert (run.values["paid"], run.view.asks[0].cause, run.view.asks[0].count) == ([], "changed", 2)
    for by in ("kim", "lee"):
        run.decide("approve", by)
    assert run.values["paid"] == ["kim None", "lee None"]


def approve(run):
    for by in ("dana", "lee"):
        assert run.decide("approve", by) is None
    return run


@pytest.mark.parametrize(
    ("options", "act", "status"),
    [
        ({}, lambda run: run.decide("answer", "intern", value=False), "cancelled"),
        ({}, lambda run: [run.decide("answer", by, value="no") for by in ("dana", "lee")], "waiting"),
        ({}, lambda run: [run.decide("answer", by, value=True) for by in ("dana", "lee")], "done"),
        ({"into": "limit"}, lambda run: run.decide("answer", "intern", value=False), "waiting"),
        *(
            ({"deadline": 5, "default": no}, lambda run: run.later(days=1), "cancelled")
            for no in (False, None, "reject")
        ),
        ({"deadline": 5, "default": True}, lambda run: run.later(days=1), "done"),
    ],
)
def test_no_way_of_saying_no_goes_on(options, act, status):
    act(run := bill(**{"into": None} | options))
    assert run.view.status == status


@pytest.mark.parametrize("then", [Ask("How much?", into="amount"), Wait("price", into="amount")])
def test_an_answer_or_an_event_that_changes_a_covered_field_needs_approval_too(then):
    run = approve(bill(then=then))
    run.notify("price", 90_000) if run.view.waits else run.decide("answer", "intern", value=90_000)
    assert run.view.asks[0].question == 'This has changed to {"amount":90000} since it was asked: Pay it?'
    assert run.values["paid"] == [] and approve(run).view.status == "done"


@pytest.mark.parametrize("asks_each_time", [True, False])
def test_in_a_loop_a_new_amount_is_approved_once_whether_or_not_the_step_asks(asks_each_time):
    ask, graph = Ask("Pay it?", into="ok", approval=Approval(count=2), covers=["amount"]), Graph("bill", Bill)
    graph.step(name="price")(lambda s: Wait("price", into="amount"))
    graph.step(name="ask", after="price")(lambda s: ask if asks_each_time or not s.ok else None)
    graph.step(name="pay", after="ask")(lambda s: Goto("price", {"paid": [*s.paid, str(s.amount)]}))
    run = Run(graph).start()
    for paid in (["100"], ["100", "900"]):
        run.notify("price", int(paid[-1]))
        assert run.values["paid"] == paid[:-1] and approve(run).values["paid"] == paid


def test_the_field_that_takes_the_answer_can_be_covered():
    run = bill("amount", then=Wait("go"))
    for by in ("dana", "lee"):
        run.decide("answer", by, value=100)
    assert run.view.asks == []
    run.send("edit", set={"amount": 90_000})
    assert run.view.asks[0].cause == "changed"


def test_a_covered_field_stays_covered_under_a_new_name():
    class Renamed(BaseModel):
        total: int
        memo: str = ""
        ok: bool = False

    graph = Graph("bill", Renamed, migrate=lambda s: {"total": s.pop("amount", 0)} | s)
    graph.step(name="hold")(lambda s: None)
    graph.step(name="pay", after="hold")(lambda s: Wait("paid", update={"memo": "sent"}))
    run = approve(bill(then=Wait("go"))).deploy(graph)
    run.notify("go")
    assert (run.view.asks, len(run.state.decisions)) == ([], 2)
    run.send("edit", set={"total": 900_000})
    assert run.view.asks[0].arguments == {"total": 900_000}


def paying_inside():
    pay, graph = Graph("pay", Bill), Graph("bill", Bill)
    pay.step(name="send")(lambda s: Wait("go"))
    graph.step(name="ask")(lambda s: Ask("Pay it?", approval=Approval(count=2), covers=["amount"]))
    graph.subgraph(pay, input=lambda s: {"amount": s.amount, "memo": str(uuid4())}, after="ask")
    return Run(graph)


def test_an_edit_that_a_subgraph_wouldnt_see_is_refused():
    run = approve(paying_inside().start())
    assert '"pay" has begun on what the state held' in run.send("edit", set={"amount": 500})
    assert run.send("edit", set={"memo": "urgent"}) is None


def test_no_subgraph_begins_on_an_amount_that_is_still_to_be_approved():
    fork = approve(paying_inside().start(pause_before=["pay"])).fork(set={"amount": 900_000})
    assert fork.send("edit", set={"amount": 500}) is None
    assert [frame.values["amount"] for frame in approve(fork).state.frames.values()] == [500]


def test_running_a_step_again_takes_the_approvers_that_its_graph_needed_and_a_fork_is_warned():
    graph = Graph("bill", Bill)
    graph.step(name="ask")(lambda s: Ask("Pay it?", approval=Approval(count=2)))
    graph.step(name="book", after="ask")(lambda s: None)
    graph.step(name="pay", after="book", idempotent=False)(lambda s: 1 / 0)
    run = approve(Run(graph).start())
    assert [(ask.kind, ask.count) for ask in run.view.asks] == [("unknown_outcome", 2)]
    run.decide("answer", "dana", value={"amount": 900_000})
    assert run.values["amount"] == 50_000
    assert repeated_effects(run.journal, 1) == ["book", "pay"]


def test_a_role_for_escalation_doesnt_count_before_one():
    run, paid = paying(5, count=1, roles=FINANCE, escalate_after=60, escalate_to=["cfo"], auto=False)
    run.kill("pay")
    run.decide("approve", "kim", roles=["cfo"], arguments={"amount": 90_000})
    assert (run.finish().view.asks[0].roles, paid) == (FINANCE, [])


def test_a_step_that_changes_a_covered_field_leaves_no_decision_standing():
    run = bill(then={"amount": 1})
    for by in ("dana", "lee"):
        run.decide("approve", by)
    assert (run.view.status, run.values["paid"]) == ("done", [])


@pytest.mark.parametrize(
    "terms",
    [{"count": 0}, {"count": True}, {"roles": [1]}, {"escalate_to": ["cfo"]}, {"escalate_after": -1}, {"when": 5}],
)
def test_a_wrong_approval_is_refused_as_it_is_made(terms):
    with pytest.raises(DefinitionError, match=next(iter(terms))):
        Approval(**terms)
