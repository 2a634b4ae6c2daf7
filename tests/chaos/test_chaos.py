import pytest

from tests.chaos.run import Options, run
from tests.chaos.sabotage import BREAKS
from threadline.testing import Server


async def test_the_promises_hold_under_a_short_run_of_faults(env, tmp_path, monkeypatch):
    with Server() as own:  # its own, since it gets killed
        monkeypatch.setenv("TEMPORAL_ADDRESS", own.address)
        report = await run(Options(seed=3, faults=25, workers=2, at_once=4, settle=120), own, tmp_path)
    assert report.violations == []
    assert report.faults.total() >= 25 and report.executions > report.sessions >= 4


@pytest.mark.parametrize("rule", BREAKS)
async def test_the_checker_notices_a_promise_that_is_broken_on_purpose(rule, env, server, tmp_path):
    report = await run(Options(faults=0, workers=1, at_once=2, sabotage=rule), server, tmp_path)
    assert rule in {violation.rule for violation in report.violations}
