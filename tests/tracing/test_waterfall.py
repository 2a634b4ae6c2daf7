import io

import pytest
from rich.cells import cell_len
from rich.console import Console

from tests.tracing.journals import Journal, refunded
from threadline.cli.waterfall import render


def drawn(spans, width=100, encoding="utf-8", **options):
    file = io.TextIOWrapper(io.BytesIO(), encoding=encoding)
    Console(file=file, width=width, **options).print(render(spans))
    file.seek(0)
    return file.read()


def line(text, word):
    return next(line for line in text.splitlines() if word in line)


def test_a_pause_of_days_is_folded_so_that_the_steps_stay_visible():
    text = drawn(refunded().spans())
    wait, killed = line(text, "wait approval"), line(text, "killed: worker lost")
    assert "3d 0h" in wait and "approved by dana" in wait and 1 <= wait.count("┄") <= 6
    assert "━" * 5 + "✕" in killed and killed.index("✕") < wait.index("┄") < line(text, "tool refund").index("━")
    assert "execute_tool look_up #2" in text and "\x1b" not in text
    assert text.splitlines()[-1] == "12 spans over 3d 0h · 3d 0h of pauses folded · 1 killed · 360 tokens · $0.7500"


def test_steps_of_a_leg_that_is_still_running_are_shown():
    text = drawn(Journal().send().say("", "look_up").spans())
    assert "└─ (still running)" in text and "   └─ chat big" in text


@pytest.mark.parametrize("width", [30, 44, 60, 80, 100, 200])
def test_each_span_takes_one_line_at_any_width(width):
    spans = refunded().spans()
    rows = drawn(spans, width).split("\n\n")[1].splitlines()
    assert len(rows) == len(spans) and max(map(cell_len, rows)) <= width
    assert any("killed" in row for row in rows)


def test_a_terminal_without_unicode_gets_ascii():
    assert "==x" in drawn(refunded("tïcket").spans(), encoding="ascii")


def test_users_text_stays_text():
    hostile = "[red]:cat:\x1b[2J\u202e\n\x9b"
    journal = Journal(hostile).send().say("", "refund").signal("approve", ask="a1", by=hostile)
    text = drawn(journal.fail("refund", "Boom", hostile).spans(content=True), 140, force_terminal=True)
    assert text.count(r"[red]:cat:\x1b[2J") == 3
    assert not any(code in text for code in ("\x1b[2J", "\u202e", "\x9b"))


def test_a_trace_with_nothing_in_it_yet_is_drawn():
    assert drawn([]) == "No spans yet.\n"
    assert "1 span over <1 ms" in drawn(Journal().send().spans())


def test_each_turns_trace_is_shown_with_the_length_of_its_waits():
    text = drawn(refunded().chat().spans(per_turn=True), 140)
    assert "approved by dana after 3d 0h" in text and "\nturn support" in text
