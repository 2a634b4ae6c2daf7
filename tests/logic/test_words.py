from datetime import UTC, datetime, timedelta

import pytest

from tests.support import cli
from threadline.errors import Refused
from threadline.logic.words import duration, from_now, parse_duration, plural, rough_duration


@pytest.mark.parametrize(
    ("seconds", "plain", "compact", "rough"),
    [
        (0.0001, "<1 ms", "<1 ms", "0.0001 seconds"),
        (0.9996, "1.0 s", "1.0 s", "1 seconds"),
        (59.96, "1 min", "1m 0s", "60 seconds"),
        (303, "5 min 3 s", "5m 3s", "5 minutes"),
        (3 * 86400 + 7200, "3 d 2 h", "3d 2h", "3 days"),
        (400 * 86400 + 7200, "400 d 2 h", "400d", "400 days"),
    ],
)
def test_a_duration_in_words(seconds, plain, compact, rough):
    assert (duration(seconds), duration(seconds, compact=True), rough_duration(seconds)) == (plain, compact, rough)


def test_a_time_before_or_after_now():
    now, gap = datetime.now(UTC), timedelta(hours=2, minutes=30)
    assert (from_now(now - gap), from_now(now + gap, compact=True)) == ("2 h ago", "in 2h")


def test_plurals():
    found = [plural(1, "memory"), plural(1200, "memory"), plural(0, "span"), plural(2, "key")]
    assert found == ["1 memory", "1,200 memories", "0 spans", "2 keys"]


def test_a_typed_duration_needs_a_number_and_a_unit():
    assert [parse_duration("--x", text) for text in ("90s", " 1.5m", "2h", "1d", "1w")] == [90, 90, 7200, 86400, 604800]
    for text in ("", "30", "d", "-1d", "1e3s", "1y"):
        with pytest.raises(Refused, match="--x takes a number and a unit"):
            parse_duration("--x", text)


async def test_patterns_takes_weeks_as_the_other_commands_do():
    assert (await cli("patterns", "--stuck-after", "1w", "--json")).stdout.strip() == "[]"
