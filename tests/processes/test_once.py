"""`ctx.once`."""

import asyncio
from contextlib import suppress
from decimal import Decimal

import pytest
from pydantic import BaseModel

from tests.processes.rig import Run
from threadline import Graph, ToolError


class Receipt(BaseModel):
    order: str
    total: Decimal


class Order(BaseModel):
    receipts: list[Receipt] = []


class Shop:
    """Its step charges each order, and then raises whatever is in `trouble`."""

    def __init__(self, orders=("a",), **options):
        self.charged, self.trouble, self.declines, self.orders, self.graph = [], [], [], list(orders), Graph("g", Order)

        @self.graph.step()
        async def checkout(state, ctx):
            receipts = [await ctx.once("charge", self.charge, order, **options) for order in self.orders]
            assert all(isinstance(receipt.total, Decimal) for receipt in receipts)
            self.orders.reverse()
            if self.trouble:
                raise self.trouble.pop()
            return {"receipts": receipts}

    def charge(self, order) -> Receipt:
        self.charged.append(order)
        if self.declines:
            raise self.declines.pop()
        return Receipt(order=order, total=Decimal(len(self.charged)))


def totals(run):
    return {receipt["order"]: receipt["total"] for receipt in run.values["receipts"]}


def test_a_retry_finds_each_result_by_its_arguments_and_not_by_order():
    shop = Shop("ab")
    shop.trouble.append(OSError())
    assert (totals(Run(shop.graph).start()), shop.charged) == ({"a": "1", "b": "2"}, ["a", "b"])


def test_two_calls_that_are_alike_both_run():
    shop = Shop("aa")
    shop.trouble.append(OSError())
    assert ([r["total"] for r in Run(shop.graph).start().values["receipts"]], shop.charged) == (["1", "2"], ["a", "a"])


def test_a_result_that_the_journal_never_heard_of_is_found_after_a_kill():
    shop = Shop()
    run = Run(shop.graph, auto=False).start()
    run.result_of(run.attempt("checkout"))
    run.kill("checkout")
    assert (totals(run.finish()), shop.charged, len(run.entries("called"))) == ({"a": "1"}, ["a"], 1)


def test_a_fork_doesnt_repeat_a_call_that_had_its_result():
    shop = Shop()
    shop.trouble.append(ToolError("later"))
    assert (totals(Run(shop.graph).start().fork()), shop.charged) == ({"a": "1"}, ["a"])


@pytest.fixture
def unknown():
    shop = Shop()
    shop.declines.append(TimeoutError())
    run = Run(shop.graph).start()
    (ask,) = run.view.asks
    assert (ask.kind, ask.tool, ask.arguments, shop.charged) == ("unknown_outcome", "charge", {"0": "a"}, ["a"])
    return run, shop


def test_approving_runs_a_call_with_no_result_once_more(unknown):
    run, shop = unknown
    shop.declines.append(TimeoutError())
    run.decide("approve")
    assert (run.view.status, shop.charged) == ("waiting", ["a", "a"])
    run.decide("approve")
    assert totals(run) == {"a": "3"}


def test_an_answer_is_its_result_and_one_that_doesnt_fit_is_asked_for_again(unknown):
    run, shop = unknown
    run.decide("answer", value={"order": "a"})
    assert "The answer isn't what it returns" in run.view.asks[0].question
    run.decide("answer", value={"order": "a", "total": "7"})
    assert (totals(run), shop.charged) == ({"a": "7"}, ["a"])


def test_rejecting_gives_the_step_up_and_resume_asks_again(unknown):
    run, shop = unknown
    run.decide("reject")
    assert run.view.status == "failed"
    run.send("resume")
    assert (run.view.asks[0].tool, shop.charged) == ("charge", ["a"])


def test_an_attempt_that_was_taken_for_lost_and_the_next_never_both_begin_a_call():
    shop = Shop()
    shop.declines.append(SystemExit())
    run = Run(shop.graph, auto=False).start()
    run.result_of(run.attempt("checkout"))
    run.kill("checkout")
    assert (run.finish().view.asks[0].kind, shop.charged) == ("unknown_outcome", ["a"])


def test_an_idempotent_call_runs_again_unasked():
    shop = Shop(idempotent=True)
    shop.declines += [TimeoutError(), TimeoutError()]
    assert totals(Run(shop.graph).start()) == {"a": "3"}


def test_a_tool_error_says_that_the_call_did_nothing():
    shop = Shop()
    shop.declines.append(ToolError("declined"))
    run = Run(shop.graph).start()
    assert "declined" in run.view.error
    run.send("resume")
    assert totals(run) == {"a": "2"}


def test_arguments_with_no_json_form_are_refused_before_the_call():
    shop = Shop([object()])
    assert "need a JSON form" in Run(shop.graph).start().view.error and shop.charged == []


def trying(catch):
    shop, graph = Shop(), Graph("g", Order)

    @graph.step()
    async def checkout(state, ctx):
        for _ in range(3):
            with suppress(catch):
                receipt = await ctx.once("charge", shop.charge, "a")
                break
        else:
            return None
        if ctx.attempt == 1:
            raise OSError
        return {"receipts": [receipt]}

    return shop, graph


def test_a_step_that_tries_again_by_itself_is_making_the_same_call():
    shop, graph = trying(ToolError)
    shop.declines.append(ToolError("busy"))
    assert (totals(Run(graph).start()), shop.charged) == ({"a": "2"}, ["a", "a"])


def test_a_call_that_its_step_timed_out_isnt_repeated_unasked():
    began, graph = [], Graph("g", Order)

    async def charge():
        began.append(1)
        await asyncio.Event().wait()

    @graph.step()
    async def checkout(state, ctx):
        for _ in range(2):
            with suppress(TimeoutError):
                await asyncio.wait_for(ctx.once("charge", charge), 0.05)

    assert Run(graph).start().view.asks[0].tool == "charge" and len(began) <= 1


@pytest.mark.parametrize("catch", [Exception, BaseException])
def test_trying_again_after_an_unknown_outcome_asks_whatever_the_step_catches(catch):
    shop, graph = trying(catch)
    shop.declines.append(TimeoutError())
    assert (Run(graph).start().view.asks[0].tool, shop.charged) == ("charge", ["a"])
