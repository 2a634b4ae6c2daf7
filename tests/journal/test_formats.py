"""Stamps and upgrades, and the parts of the format that only the code would otherwise record."""

import json
import re
from datetime import UTC, datetime
from typing import Literal

import pytest

from tests.compatibility import records
from tests.compatibility.next_release import NEXT
from tests.journal.test_readers import TYPES
from tests.support import ROOT
from threadline.errors import DamagedJournal, NewerFormat
from threadline.journal import entries as e, tags
from threadline.journal.checkpoint import (
    Checkpoint,
    EncodedCheckpoint,
    decode_checkpoint,
    dump_entries,
    encode_checkpoint,
    load_entries,
)
from threadline.journal.formats import FORMATS, Format, features
from threadline.journal.records import Definition, OpenAsk, Record
from threadline.journal.values import dumps

NOW = datetime(2030, 1, 1, tzinfo=UTC)
FIRST = json.loads((ROOT / "tests/compatibility/first_features.json").read_text())
PAGE = (ROOT / "docs/format.md").read_text()


def encoded(*entries):
    return encode_checkpoint(Checkpoint(seq=1, run="r", at=NOW, status="running", entries=list(entries)))


def decoded(document):
    return decode_checkpoint("s", EncodedCheckpoint(1, dumps(document)), lambda _: None)


def asked(**fields):
    return e.Asked(ask=OpenAsk(id="a1", question="?", asked_at=NOW, **{"kind": "approval", "cause": "rule"} | fields))


def test_whatever_was_added_since_the_first_release_belongs_to_a_format():
    added = [feature for format in FORMATS.values() for feature in format.adds]
    whole = [feature for feature in added if "=" not in feature]  # a new record or field covers its own parts
    today = records.features().keys() - FIRST.keys() - {"Checkpoint.format", "Checkpoint.lost"}  # always, never stored
    today.add(tags.FEATURE)
    assert {name for name in today if not any(re.match(rf"{re.escape(new)}[.=]", name) for new in whole)} == set(added)


def test_no_feature_is_gone_and_no_default_has_changed():
    today = records.features()
    assert {name: today.get(name, "gone") for name in FIRST} == FIRST


@pytest.mark.parametrize(
    ("entries", "stamp"),
    [
        ([], 1),
        ([asked()], 1),
        ([asked(into=None)], 1),
        ([asked(into="total")], NEXT),
        ([asked(cause="limit")], NEXT + 1),
        ([e.Resumed()], NEXT),
        ([e.Changed(field="messages", op="set", value=[{"role": "user"}], writer="edit")], 1),
        ([e.Changed(field="messages", op="set", value=[{"role": "user", "images": ["x"]}], writer="edit")], NEXT),
        ([e.Changed(field="messages", op="set", value=["a graph's own"], writer="edit")], 1),
        ([e.Resumed(), asked(cause="limit"), e.Failed(error="x")], NEXT + 1),
        ([e.Changed(field="x", op="set", value={"type": "resumed", "into": "total"}, writer="Resumed")], 1),
    ],
)
def test_a_checkpoint_bears_the_lowest_format_that_reads_it(entries, stamp, monkeypatch):
    monkeypatch.setitem(FORMATS, NEXT, Format(frozenset({"Resumed", "OpenAsk.into", "Message.images"})))
    monkeypatch.setitem(FORMATS, NEXT + 1, Format(frozenset({"OpenAsk.cause=limit"})))
    document = encoded(*entries).document()
    assert document["format"] == stamp and decoded(document).entries == entries
    dumped = dump_entries(entries)
    assert (dumped["format"] if stamp > 1 else type(dumped)) == (stamp if stamp > 1 else list)
    assert load_entries("s", dumped) == entries


def test_features_are_found_at_any_depth_and_in_any_collection():
    class Later(Record):
        asks: dict[str, list[OpenAsk]] = {}
        modes: list[Literal["old", "new"]] = []

    assert {"OpenAsk.cause=rule", "Later.modes=new"} <= set(features(Later(asks={"x": [asked().ask]}, modes=["new"])))
    inner = Definition(name="inner", kind="agent", model="m")
    outer = e.Defined(version="v", definition=Definition(name="outer", kind="graph", agents=[inner]))
    assert "Definition.model" in features(outer)


def test_an_old_format_is_upgraded_on_reading_by_each_format_after_it(monkeypatch):
    def appending(text):
        return Format(upgrade=lambda entry: entry | {"error": entry["error"] + text})

    monkeypatch.setitem(FORMATS, NEXT + 1, appending("3"))
    monkeypatch.setitem(FORMATS, NEXT, appending("2"))
    saved = encoded(e.Failed(error="x" * 200_000))
    read = decode_checkpoint("s", saved, saved.large.get)
    assert read.entries[0].error == "x" * 200_000 + "23" and read.hash == saved.hash
    small = encoded(e.Failed(error="x")).document()
    stamps = (1, NEXT, NEXT + 1)
    assert [decoded(small | {"format": stamp}).entries[0].error for stamp in stamps] == ["x23", "x3", "x"]
    assert load_entries("s", small["entries"])[0].error == "x23"


def test_a_newer_format_is_refused_as_that_and_not_as_damage():
    unknown = encoded().document() | {"entries": [{"type": "from_the_future"}]}
    with pytest.raises(DamagedJournal):
        decoded(unknown)
    with pytest.raises(NewerFormat, match=r'Session "s" has a checkpoint in format 99.*Upgrade threadline'):
        decoded(unknown | {"format": 99})
    with pytest.raises(NewerFormat, match="format 99"):
        load_entries("s", {"format": 99, "entries": unknown["entries"]})


def test_the_page_gives_every_default_that_is_not_empty():
    section = PAGE.partition("## Defaults")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| `([^`]+)` \| (.+) \|$", section, re.MULTILINE)
    listed = {field: default for default, fields in rows for field in re.findall(r"`([^`]+)`", fields)}
    assert listed == {
        f"{record.__name__}.{name}": default
        for record in records.records()
        for name, field in record.model_fields.items()
        if name != "type" and (default := records.default_of(field)) not in (None, "null", "[]", "{}")
        if f"{record.__name__}.{name}" not in ("Checkpoint.hash", "Checkpoint.parent_hash")
    }


def test_the_page_gives_the_effect_of_every_type_of_entry():
    section = PAGE.partition("## The fold")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| (`.+?) \|", section, re.MULTILINE)
    assert sorted(re.findall(r"`(\w+)`", " ".join(rows))) == sorted(TYPES.values())
