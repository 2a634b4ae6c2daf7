"""A stand-in for a later release: today's, with one more format that claims a few features, and a signal of its own."""

from threadline.journal.formats import FORMATS, Format, latest
from threadline.logic.engine.signals import SIGNALS

NEXT = latest() + 1
NEXT_FORMAT = Format(frozenset({"Decided.reason", "OpenAsk.deadline", "ToolSpec.fresh_for", "signal reject.reason"}))


def become():
    FORMATS[NEXT] = Format(NEXT_FORMAT.adds | {"signal vouch"})
    SIGNALS["vouch"] = SIGNALS["approve"]
