"""`make sabotage`. The file's name keeps it out of `make test`, which has no time for it."""

import pytest

from tests.chaos.checker import RULES
from tests.chaos.run import Options, run
from tests.chaos.sabotage import BREAKS

_SHORT = {"faults": 0, "releases": (0,), "sessions_at_once": 2, "faults_at_once": 1, "settle": 20, "rounds": 12}


@pytest.mark.parametrize("rule", RULES)
async def test_the_checker_notices_a_promise_that_is_broken_on_purpose(rule, env, server, tmp_path):
    report = await run(Options(**_SHORT | BREAKS[rule].options, sabotage=rule), server, tmp_path)
    assert rule in {violation.rule for violation in report.violations}
