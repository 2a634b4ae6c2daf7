"""Rules about workers of two releases, side by side or one after the other."""

from collections import defaultdict
from collections.abc import Iterator

from tests.chaos.app import ROLLBACK_AFTER
from tests.chaos.checker.evidence import Evidence
from tests.chaos.checker.record import UNKNOWN_TOOL

_MODEL_FAILED = ('The model call of "', 'The model call of agent "clerk" failed', 'Step "draft" failed')


def fields_kept(evidence: Evidence) -> Iterator[str]:
    """A draft writes its token to `log`, which every release has, and to the field that its own release added.

    If a rollback came in the middle of its round, the second write is kept aside until that release takes the session.
    """
    wanted = defaultdict(list)
    for token in evidence.state.get("log", ()):
        if token.startswith("draft") and token in evidence.by_token:
            wanted[f"drafts_{evidence.by_token[token].release}"].append(token)
    held = {name: value for name, value in evidence.state.items() if name.startswith("drafts_") and value}
    if held != wanted and evidence.executions:
        last = max(evidence.executions, key=lambda run: run.began)
        if evidence.timeline.rolled_back(evidence.story.began, last.began, ROLLBACK_AFTER):
            for name in [name for name in wanted if int(name.removeprefix("drafts_")) > last.release]:
                if held.get(name, []) == wanted[name][:-1]:
                    held[name] = wanted[name]
    if held != wanted:
        yield f"its steps wrote {dict(wanted)}, and it holds {held}"


def handed_back(evidence: Evidence) -> Iterator[str]:
    """Only the model, or a rollback, may fail a session or leave a call without its tool."""
    story = evidence.story
    results = (message["content"] for message in evidence.state.get("messages", ()))
    troubles = story.failures | {text: story.ended for text in results if text.startswith(UNKNOWN_TOOL)}
    for text, seen in troubles.items():
        if text.startswith(_MODEL_FAILED) and "extra_" not in text:
            continue
        if not evidence.timeline.rolled_back((story.source or story).began, seen, ROLLBACK_AFTER - 1):
            yield f"with no rollback: {text}"
        elif "extra_" not in text and "offer_" not in text:
            yield f"after a rollback, with no name of what is gone: {text}"
