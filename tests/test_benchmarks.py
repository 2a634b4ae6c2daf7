"""The benchmarks at their smallest, with no peers. What they check is asserted; how fast they run is not."""

import json
import subprocess
import sys

import pytest

from benchmarks import publish, stores
from benchmarks.lab import WorkNotDone, laboratory
from benchmarks.race import Job, race
from benchmarks.systems import ALONE, BARE, BATCHED, HOSTED, OURS
from tests.support import ROOT


def bench(*arguments):
    return subprocess.run([sys.executable, "-m", "benchmarks", *arguments], cwd=ROOT, capture_output=True, text=True)


@pytest.fixture
def saved():
    return json.loads((ROOT / publish.RESULTS).read_text())


@pytest.mark.parametrize("system", [OURS, BATCHED, BARE, HOSTED])
async def test_a_system_does_every_step_of_its_jobs(system):
    found = (await race(system, Job("job", sessions=2, steps=4, size=2000)))["job"]
    assert found["steps"] == 10
    assert found["history_bytes"] > 8 * 2000


def test_a_quick_run_checks_its_work_and_saves_its_results(tmp_path):
    done = bench("endurance", "reads", "imports", "--quick", "--json", str(tmp_path / "results.json"))
    assert done.returncode == 0, done.stdout + done.stderr
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["endurance"]["readings"]["runs_with_ask"] > 1
    assert results["imports"]["machine"]["versions"]["Temporal server"]
    assert "| 2 of 2 load neither `openai` nor the worker | met |" in done.stdout


async def test_spans_that_never_reach_the_collector_fail_the_run():
    with laboratory() as lab:
        lab.start(temporal=False)
        stores.fill(lab.store, stores.ASKING)
        with pytest.raises(WorkNotDone, match="every span"):
            await lab.whole_traces(lab.client(), ["s0"], seconds=0)


def test_the_page_and_the_readme_show_the_saved_results_of_a_full_run(saved):
    assert not any(result["quick"] for result in saved.values())
    for path in (publish.PAGE, publish.README):
        page = (ROOT / path).read_text()
        assert publish.rewritten(page, saved) == page, "Run: python -m benchmarks --saved --publish"


def test_each_of_a_maps_costs_is_judged_against_its_own_target():
    few = {"items": 10, "seconds": 1, "cpu": 1, "runs": 1, "history_bytes": 100, "store_bytes": 100, "memory": 100}
    many = few | {"items": 100, "seconds": 12, "history_bytes": 1300, "store_bytes": 900, "memory": 160}
    verdicts = publish.report("maps", {"readings": {"few": few, "many": many}}).verdicts
    assert [(v.figure, v.met) for v in verdicts] == [
        ("12.00x", True),
        ("13.00x", False),
        ("9.00x", True),
        ("1.60x", False),
    ]


@pytest.mark.parametrize(("ours", "met"), [(440, [True, True]), (444, [False, True]), (500, [False, False])])
def test_a_hosted_conversation_is_judged_by_its_growth_and_against_its_own_saver(ours, met):
    def run(steps, stored):
        return {"steps": steps, "history_bytes": 40, "store_bytes": stored - 40, "worker_cpu": 1}

    runs = {HOSTED: [run(10, 100), run(40, ours)], ALONE: [run(10, 700), run(40, 10_000)]}
    verdicts = publish.report("hosted", {"readings": {"lengths": [10, 40], "runs": runs}}).verdicts
    assert [verdict.met for verdict in verdicts] == met


def test_streams_are_judged_at_the_stated_activity_and_against_one_idle_stream():
    row = {"at_once": 1, "tokens": 9, "seconds": 1, "p50": 1, "p99": 999, "worker_cpu": 0, "web_cpu": 0}
    rounds = [row | {"active": 1, "p95": 50}, row | {"active": 20, "p95": 151}]
    idle = [{"streams": count, "seconds": 10, "queries": queries, "cpu": 0} for count, queries in ((1, 98), (200, 95))]
    readings = {"streams": 200, "judged": 20, "rounds": rounds, "idle": idle}
    verdicts = publish.report("streams", {"readings": readings}).verdicts
    assert [(v.figure, v.met) for v in verdicts] == [
        ("151 ms at the 95th percentile", False),
        ("95 in 10 s, against 98 for one stream", True),
    ]


def test_a_poor_figure_and_a_failed_measure_are_published_as_they_are(saved):
    where = {"date": "2026-01-01", "machine": saved["imports"]["machine"]}
    results = {
        "kill": where | {"readings": {"in a slow step": [3.0, 5.2]}},
        "waiting": where | {"error": "A session paid twice."},
    }
    page = publish.rewritten((ROOT / publish.PAGE).read_text(), results)
    assert "| SIGKILL to the next step starting | 5.2 s, the worst of 2 |" in page
    assert "It failed: A session paid twice." in page
    assert "<!-- million -->\n\nNot measured." in page


@pytest.mark.parametrize(
    ("arguments", "said"), [(["sped"], 'no measure "sped"'), (["--publish", "--quick"], "neither --quick")]
)
def test_bad_arguments_get_one_clear_error(arguments, said):
    done = bench(*arguments)
    assert done.returncode == 2
    assert said in done.stderr
