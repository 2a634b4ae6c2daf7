"""Processes on the command line and in `session.stream()`."""

import shlex

import pytest

from tests.processes import stories
from tests.processes.rig import Run
from tests.support import cli, cli_json
from threadline import Ask, Graph, Wait
from threadline.cli import render, waterfall
from threadline.errors import NotFound
from threadline.logic import views
from threadline.logic.spans import trace
from threadline.testing import worker


def command(shown, name):
    """The first that the output suggests, as arguments."""
    line = next(line for line in shown.splitlines() if line.startswith(f"  threadline {name} "))
    return shlex.split(line.split("   or   ")[0])[1:]


def filled(arguments, **blanks):
    return [blanks.get(argument, argument) for argument in arguments]


@pytest.mark.usefixtures("env")
async def test_a_process_is_finished_with_the_commands_that_it_suggests(sid):
    async with worker(stories.payables()) as client:
        early = await cli("notify", sid, "settled:big", "--value", "1", "--program", "payables", "--message-id", "e1")
        assert "kept event settled:big = 1" in early.stdout
        session = client.session(sid)
        await session.start({"rows": [{"ref": "it's"}, {"ref": "big"}]}, wait=False)
        events = [event async for event in session.stream()]
        assert {(e.type, e.place) for e in events if e.ask or e.wait} == {("wait", "pay_all[0]"), ("ask", "pay_all[1]")}
        assert {e.place for e in events if e.name == "screen"} == {"pay_all[0]/kyc", "pay_all[1]/kyc"}

        shown = (await cli("approve", sid, "--by", "dana", "--role", "staff", "--role", "finance")).stdout
        assert "map pay_all: 0 of 2 done, 2 waiting" in shown and "question a1  in pay_all[1]" in shown
        assert "approved by dana; needs 1 more approver with the role finance" in shown
        await cli_json(*filled(command(shown, "answer"), WHO="eve"))
        view = await cli_json(*filled(command(shown, "notify"), JSON="2"))
    assert (view["status"], [row["receipt"] for row in view["state"]["results"]]) == ("done", [2, 1])
    assert [item.changes[-1].writer for item in await session.history("note")] == ["input", "load"]
    assert (await session.history("pay_all[1]/receipt"))[-1].changes[-1].value == 1


def test_a_session_that_waits_for_many_things_prints_a_few_unless_asked_for_all(capsys):
    run = Run(stories.mapping(lambda n: Ask(f"Take {n}?") if n % 2 else Wait(f"go:{n}")))
    view = run.start({"rows": list(range(60))}).view
    asks = [views.SessionAsk(session="s", program="batch", **dict(ask)) for ask in view.asks]
    render.session(view)
    shown = capsys.readouterr().out
    assert (shown.count("threadline answer"), shown.count("threadline notify")) == (10, 10)
    assert "and 20 more asks  threadline show s --all" in shown and "and 20 more waits" in shown
    render.approvals(asks)
    shown, note = capsys.readouterr()
    assert (shown.count("all["), note) == (20, 'Session "s" has 10 more asks. Add: --all\n')
    render.session(view, everything=True)
    render.approvals(asks, everything=True)
    assert capsys.readouterr().out.count("all[") == 90


def test_a_listing_says_how_far_a_map_is_and_what_it_waits_for(capsys):
    render.sessions([Run(stories.mapping(lambda n: Wait("go") if n else n)).start({"rows": [0, 1]}).view])
    assert "all: 1 of 2 done, 1 waiting · waits for event go" in capsys.readouterr().out


def test_a_big_map_is_one_row_of_the_waterfall_until_it_is_opened(capsys):
    def rows(journal, *opened):
        render.console().print(waterfall.render(trace(journal), opened))
        return [line for line in capsys.readouterr().out.splitlines() if "─ " in line[:12]]

    run = Run(stories.mapping(lambda n: Wait(f"go:{n}"))).start({"rows": list(range(15))})
    for n in range(12):
        run.notify(f"go:{n}")
    (row,) = (row for row in rows(run.journal) if "all" in row)
    assert "map all" in row and "12 of 15 done, 3 waiting" in row and len(rows(run.journal)) == 2
    assert sum("all[7]" in row for row in rows(run.journal, "all[7]")) == 3 == len(rows(run.journal, "all[7]")) - 2
    assert sum("item all[" in row for row in rows(run.journal, "all")) == 15
    assert [row.split()[-1] for row in rows(run.journal[:13])] == ["running"]
    with pytest.raises(NotFound, match=r'no map or item "al"\. Its maps: all'):
        rows(run.journal, "al")


def test_a_big_maps_hook_calls_and_early_events_take_no_row_each(capsys):
    graph = Graph("batch", stories.Batch, on_ask=lambda *told: None)
    graph.map(lambda n: Ask("Take it?"), over=lambda s: s.rows, name="all")
    run = Run(graph).start({"rows": list(range(11))})
    for n in range(11):
        run.notify(f"early:{n}")
    spans = trace(run.journal)
    render.console().print(waterfall.render(spans))
    shown = capsys.readouterr().out
    assert sum(span.name == "notify opened" for span in spans) == 11 and "notify" not in shown
    assert shown.count("kept") == shown.count("11 events kept") == 1 and "0 of 11 done, 11 waiting" in shown
