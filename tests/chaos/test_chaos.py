import pytest

from tests.chaos.checker import RULES
from tests.chaos.hosted import FRAMEWORKS
from tests.chaos.run import Options, run
from tests.chaos.sabotage import BREAKS


async def test_the_promises_hold_under_a_short_run_of_faults(env, server, tmp_path):
    report = await run(Options(seed=3, faults=20, releases=(0, 1), sessions_at_once=4, settle=120), server, tmp_path)
    assert report.violations == []
    assert report.faults.total() >= 20
    assert report.coverage["tool and step runs"] > report.coverage["sessions"] >= 4
    assert report.coverage["invoices paid"] + report.coverage["invoices released"] > 0


@pytest.mark.fleet  # its workers take seconds longer to start
async def test_the_promises_hold_for_hosted_programs(env, server, tmp_path):
    faults = ("worker killed after checkpoint write", "payment ends after its timeout", "model failed")
    options = Options(4, 8, faults, releases=(0, 0), programs=FRAMEWORKS, sessions_at_once=3, settle=120)
    report = await run(options, server, tmp_path)
    assert report.violations == []
    assert all(report.coverage[f"sessions hosted on {name}"] for name in FRAMEWORKS)
    assert report.coverage["payments by hosted programs"] >= len(FRAMEWORKS)


@pytest.mark.fleet
async def test_the_promises_hold_with_batches(env, server, tmp_path):
    faults = ("worker killed after checkpoint write", "worker killed before checkpoint write", "workflow reset")
    report = await run(
        Options(5, 10, faults, releases=(0, 1), sessions_at_once=4, settle=120, batch=True), server, tmp_path
    )
    assert report.violations == []
    assert report.coverage["attempts that joined a batch"] > 0


def test_every_rule_has_a_sabotage():
    assert BREAKS.keys() == RULES.keys()
