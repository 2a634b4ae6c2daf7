"""Which steps run in which round: joins, `Goto`, and the ends of branches."""

import random
from functools import partial

import pytest
from pydantic import BaseModel

from tests.engine.driver import Session, World
from threadline import Ask, Goto, Graph
from threadline.journal import entries as e, formats
from threadline.logic.engine.draft import Draft
from threadline.logic.state import fold


class Nothing(BaseModel):
    pass


def step(after="", goes_to="", returns=(), start=None):
    """`returns` is what it gives on each of its runs, and then None."""
    return {"after": after.split(), "goes_to": goes_to.split(), "start": start}, list(returns)


def declare(steps):
    graph = Graph("g", Nothing)
    for name, (options, returns) in steps.items():

        async def function(state, *, returns=returns):
            return returns.pop(0) if returns else None

        graph.step(name=name, **options)(function)
    graph.check()
    return graph


def started(graph, **payload):
    session = Session(World({"": {"g": graph}}, ""), "s", "g")
    session.send("start", **payload)
    session.advance()
    return session


def rounds(session):
    """Run it to its end, approving every ask."""
    while session.attempts or session.state.asks:
        if session.attempts:
            session.run(session.attempts[-1])
        else:
            session.send("approve", ask=next(iter(session.state.asks)))
            session.advance()
    assert (session.view.status, session.view.error) == ("done", None)
    routes = [entry for item in session.journal for entry in item.entries if isinstance(entry, e.Routed)]
    return " | ".join(" ".join(entry.next) for entry in routes if entry.next)


def uneven(a=(), b=()):
    return {"a": step(returns=a), "b": step(returns=b), "b2": step("b"), "j": step("a b2")}


CASES = {
    "a Goto to a join waits for the longer branch": (uneven(a=[Goto("j")]), "a b | b2 | j"),
    "a branch at an ask is live": (uneven(a=[Goto("j")], b=[Ask("Go on?")]), "a b | b2 | j"),
    "an empty list ends only its branch": (uneven(a=[Goto([])]), "a b | b2 | j"),
    "a join runs without a branch that ended": (uneven(b=[Goto([])]), "a b | j"),
    "a join that nothing arrives at doesn't run": (uneven(a=[Goto([])], b=[Goto(())]), "a b"),
    "None ends every branch": (uneven(a=[Goto(None)]), "a b"),
    "a join that lacks a step runs when nothing else is left": (
        uneven(b=[Goto([])]) | {"x": step(), "y": step("x"), "z": step("y")},
        "a b x | y | z | j",
    ),
    "joins that lack a step run one at a time": (uneven(b=[Goto([])]) | {"k": step("a b2")}, "a b | j | k"),
    "a join that lacks a step runs in each pass": (
        {"top": step(), "a": step("top"), "b": step("top", returns=[Goto([])] * 2), "j": step("a b")}
        | {"on": step("a b", "top", [Goto("top")])},
        "top | a b | j | on | top | a b | j | on",
    ),
    "a Goto to a join doesn't wait for a loop that can't reach it": (
        uneven(a=[Goto("j")], b=[Goto([])]) | {"poll": step(returns=[Goto("poll")] * 2)},
        "a b poll | j poll | poll",
    ),
    "a join with all its steps waits for one that may go to it": (
        {"a": step(), "b": step(), "x": step(), "y": step("x", "j", [Goto("j")]), "j": step("a b")},
        "a b x | y | j",
    ),
    "a join waits for a branch that may run again": (
        {"a": step(), "b": step(), "check": step("a", "a", [Goto("a")]), "j": step("a b")},
        "a b | check | a | check | j",
    ),
    "a join waits for a join before it, though that is declared later": (
        {"last": step("a j", "a b", [Goto(["a", "b"])])} | uneven(b=[Goto([]), Goto([])]),
        "a b | j | last | a b | j | last",
    ),
    "a join beside a loop runs in each pass": (
        {"top": step(), "a": step("top"), "b": step("top"), "j": step("a b"), "on": step("a", "top", [Goto("top")])},
        "top | a b | j on | top | a b | j on",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_rounds(case):
    steps, expected = CASES[case]
    assert rounds(started(declare(steps))) == expected


def test_a_branch_at_a_breakpoint_is_live():
    session = started(declare(uneven(a=[Goto("j")])), pause_before=["b2"], pause_after=["b"])
    assert rounds(session) == "a b | b2 | j"


def jump(state):
    return Goto("b2")


@pytest.mark.parametrize("a", [None, Goto("j")])
@pytest.mark.parametrize("function", [jump, lambda state: jump(state), lambda state: jump(state) or {}, partial(jump)])
def test_a_join_waits_for_a_goto_that_is_not_declared(a, function):
    graph = declare(uneven(a=[a], b=[Goto([])]))
    graph.step(name="x")(lambda state: None)
    graph.step(name="y", after="x")(function)
    assert rounds(started(graph)) == "a b x | y | b2 | j"


def test_a_goto_to_a_join_does_not_wait_for_steps_that_only_return_updates():
    graph = Graph("g", Nothing)
    graph.step(name="a", goes_to="j")(lambda state: Goto("j"))
    graph.step(name="b", after="a")(lambda state: None)
    graph.step(name="j", after=["a", "b"])(lambda state: None)
    graph.step(name="x")(lambda state: None)
    graph.step(name="y", after="x")(lambda state: {})
    assert rounds(started(graph)) == "a x | j y"


def test_repeats_in_a_goto_run_once_with_a_warning_that_names_map(caplog):
    assert rounds(started(declare({"a": step(returns=[Goto(["b"] * 5)]), "b": step("a")}))) == "a | b"
    assert '"b" 5 times' in caplog.text and "`graph.map`" in caplog.text


@pytest.mark.parametrize(
    ("steps", "goto", "format"),
    [
        ({"a": step(), "after": step("a")}, [], 1),
        ({"a": step(), "beside": step()}, None, 1),
        ({"a": step(), "beside": step(), "after": step("a")}, [e.BRANCH_END], 2),
    ],
)
def test_beside_the_first_release_a_branchs_end_is_stored_as_it_reads_it_or_else_stamped(steps, goto, format):
    session = started(graph := declare(steps))
    at = session.state.updated_at
    draft = Draft(fold(session.journal), graph, at, "run", format=1)
    draft.emit(e.Finished(step="s1", attempt=1, started_at=at, ended_at=at, value={}, goto=[e.BRANCH_END]))
    assert (draft.entries[0].goto, formats.needed_by(draft.entries)) == (goto, format)


def random_body(rng):
    """Steps with no loop among them, in an order that they can run in: each one's `after` and `goes_to`."""
    names = [f"n{index}" for index in range(rng.randint(3, 9))]
    after = {name: rng.sample(names[:at], rng.randint(1, min(3, at))) if at else [] for at, name in enumerate(names)}
    goes_to = {name: [to for to in names[at + 1 :] if rng.random() < 0.2] for at, name in enumerate(names)}
    return after, goes_to


def plain_pass(after, choices):
    """Whether each step runs, worked out step by step and not round by round."""
    runs = {}
    for name in after:
        came = [s for s in runs if runs[s] and (s in after[name] if choices[s] is None else name in choices[s])]
        runs[name] = bool(came) or not after[name]
    return runs


def random_choices(rng, goes_to):
    return {
        name: rng.sample(to, rng.randint(0, len(to))) if rng.random() < 0.4 else None for name, to in goes_to.items()
    }


def returned(choice, rng):
    return rng.choice([None, None, Ask("Go on?")]) if choice is None else Goto(choice)


def check_pass(ran, after, goes_to, choices):
    """Each join that a branch arrives at runs once, in a later round than all that leads to it."""
    when = {name: [number for number, names in enumerate(ran.split("|")) if name in names.split()] for name in after}
    assert {name: bool(numbers) for name, numbers in when.items()} == plain_pass(after, choices)
    for join in (name for name in after if len(after[name]) > 1 and when[name]):
        (number,) = when[join]
        sources = after[join] + [name for name in after if join in goes_to[name]]
        assert all(at < number for name in sources for at in when[name])


@pytest.mark.parametrize("seed", range(60))
def test_a_join_runs_once_after_all_that_leads_to_it(seed):
    rng = random.Random(seed)
    after, goes_to = random_body(rng)
    choices, declared = random_choices(rng, goes_to), rng.sample(list(after), len(after))
    steps = {n: step(" ".join(after[n]), " ".join(goes_to[n]), [returned(choices[n], rng)] * 9) for n in declared}
    check_pass(rounds(started(declare(steps), pause_before=[rng.choice(declared)])), after, goes_to, choices)


@pytest.mark.parametrize("seed", range(25))
def test_in_a_loop_each_join_runs_once_in_each_pass_that_arrives_at_it(seed):
    rng = random.Random(seed)
    after, goes_to = random_body(rng)
    passes, graph, current = [random_choices(rng, goes_to) for _ in range(3)], Graph("g", Nothing), []
    graph.step(name="top")(lambda state: current.append(passes[len(current)]))
    graph.step(name="again", after=["top", *after], goes_to="top")(
        lambda state: Goto("top" if len(current) < 3 else [])
    )
    for name in after:
        declared = graph.step(name=name, after=after[name] or "top", goes_to=goes_to[name])
        declared(lambda state, *, name=name: returned(current[-1][name], rng))
    for ran, choices in zip(rounds(started(graph)).split("top")[1:], passes, strict=True):
        check_pass(ran, after, goes_to, choices)
