import sys
from pathlib import Path

import pytest

from tests.docs.pages import NO_KEY, README, TUTORIAL
from tests.docs.reader import Reader, has_lines

PROGRAMS = Path(sys.executable).parent


def test_the_readme_can_be_followed_word_for_word(tmp_path):
    with Reader(tmp_path / "work", PROGRAMS) as reader:
        reader.follow(NO_KEY)
        reader.follow(README)
    assert (reader.folder / "refund.py").exists()


@pytest.mark.timeout(600)
def test_the_tutorial_can_be_followed_word_for_word(tmp_path, postgres):
    with postgres.database() as url, Reader(tmp_path / "work", PROGRAMS, DATABASE_URL=url) as reader:
        for page in (NO_KEY, *TUTORIAL):
            reader.follow(page)
    paid = [line.split()[:2] for line in (reader.folder / "ledger.txt").read_text().splitlines()]
    assert paid == [["A-2", "120"], ["A-3", "40"], ["A-5", "90"], ["A-6", "75"]]


def test_a_page_may_differ_from_the_output_only_in_what_varies():
    printed = "paid 120 in 1.5 s\nsomething else\n  at localhost:20001\n"
    assert has_lines(printed, "paid 120 in 30 ms\nat localhost:7233")
    assert not has_lines(printed, "paid 12 in 1.5 s")
    assert not has_lines(printed, "something else\npaid 120 in 1.5 s")
