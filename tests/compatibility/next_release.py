"""A stand-in for a later release: today's, with a format 2 that claims a few features, and a signal of its own."""

from threadline.journal.formats import FORMATS, Format
from threadline.logic.engine.signals import SIGNALS

FORMAT_2 = Format(frozenset({"Decided.reason", "OpenAsk.deadline", "ToolSpec.fresh_for", "signal reject.reason"}))


def become():
    FORMATS[2] = Format(FORMAT_2.adds | {"signal vouch"})
    SIGNALS["vouch"] = SIGNALS["approve"]
