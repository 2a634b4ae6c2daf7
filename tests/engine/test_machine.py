"""The engine under random sequences of events, with no server and no database."""

from hypothesis import HealthCheck, settings
from hypothesis.stateful import run_state_machine_as_test

from tests.engine.driver import ASK_CAUSES, CONVERSATION_ENTRY_TYPES, ENTRY_TYPES, PROCESS_ENTRY_TYPES
from tests.engine.machine import Sessions

SETTINGS = settings(
    max_examples=200,
    stateful_step_count=30,
    derandomize=True,
    database=None,
    deadline=None,
    report_multiple_bugs=False,
    suppress_health_check=list(HealthCheck),
)

# These come from typed answers, computed instructions, windows, `ctx.llm` and `ctx.memory`, which the programs lack.
OUT_OF_REACH = {"corrected", "instructed", "trimmed", "prompted", "memory_used"}
HOSTED = {"given", "saved", "stopped"}  # tests/hosts has the walk for these
TO_REACH = {
    "entry": ENTRY_TYPES - OUT_OF_REACH - HOSTED - PROCESS_ENTRY_TYPES - CONVERSATION_ENTRY_TYPES,
    "ask": ASK_CAUSES - {"amended", "changed"},  # which need several approvers
    "status": {"running", "waiting", "idle", "done", "failed", "cancelled"},
    "decided": {"approve", "changed", "reject", "answer", "withdraw", "deadline"},
    "settled": {"invalid", "rejected", "answered", "exhausted", "cancelled", "agent"},
}


def test_the_promises_hold_whatever_happens_in_whatever_order():
    Sessions.reached.clear()
    run_state_machine_as_test(Sessions, settings=SETTINGS)

    missed = [(kind, name) for kind, names in TO_REACH.items() for name in names if not Sessions.reached[kind, name]]
    assert not missed, f"No run reached {sorted(missed)}, so the promises weren't tested there."
