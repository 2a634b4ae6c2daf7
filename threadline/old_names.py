"""Import paths of earlier releases, which keep working. Whatever moves or is renamed gets a line here."""

import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, cast

# Under `threadline`: a module that is gone and the one that has its contents, or `module:name` for one name.
OLD_NAMES = {
    "api.analysis": "diagnosis.patterns.analysis",
    "api.compare": "diagnosis.compare",
    "api.lookout": "api.poller",
    "api.patterns": "diagnosis.patterns",
    "api.replay": "diagnosis.replay",
    "api.reporting": "diagnosis.patterns.reporting",
    "api.sending:Letter": "api.sending:OutgoingSignal",
    "api.verify": "diagnosis.verify",
    "api.waiting:has_worker": "api.stalls:has_worker",
    "api.waiting:no_worker": "api.stalls:no_worker",
    "cli.findings:comparison": "cli.comparison:comparison",
    "cli.memory:counted": "logic.words:plural",
    "cli.memory:duration": "logic.words:parse_duration",
    "edges.devserver:DevServer": "edges.devserver.server:DevServer",
    "edges.embeddings": "edges.memory.embeddings",
    "edges.export.transport:open_transport": "edges.export.sender:open_transport",
    "edges.memory:StoredMemory": "edges.memory.stored:StoredMemory",
    "edges.models.chat:ChatDraft": "edges.models.chat:ChatReplyBuilder",
    "edges.models.responses:ResponsesDraft": "edges.models.responses:ResponsesReplyBuilder",
    "edges.models.wire:Draft": "edges.models.wire:ReplyBuilder",
    "edges.processes": "edges.devserver.processes",
    "edges.store.cipher:sealed_by": "edges.store.cipher:encrypted_with",
    "edges.store.database:open_database": "edges.store.opening:open_database",
    "edges.store.database:Transaction": "edges.store.sql.connection:Transaction",
    "edges.store.findings": "diagnosis.patterns.saved",
    "edges.store.findings:Findings": "diagnosis.patterns.saved:SavedFindings",
    "edges.store.findings:Kin": "diagnosis.patterns.saved:BaselineKey",
    "edges.store.memory_search": "edges.memory.search",
    "edges.store.postgres": "edges.store.sql.postgres",
    "edges.store.schema": "edges.store.sql.schema",
    "edges.store.sqlite": "edges.store.sql.sqlite",
    "edges.store.store:open_store": "edges.store.opening:open_store",
    "edges.store.vectors": "edges.memory.vectors",
    "edges.temporal.calling": "edges.steps.calling",
    "edges.temporal.calling:patiently": "edges.store.outages:when_available",
    "edges.temporal.jobs": "edges.steps.jobs",
    "edges.temporal.memory": "edges.memory.in_step",
    "edges.temporal.messages": "edges.steps.messages",
    "edges.temporal.model_step": "edges.steps.model_step",
    "edges.temporal.plans": "edges.steps.plans",
    "edges.temporal.recorder": "edges.steps.recorder",
    "edges.temporal.services": "edges.steps.services",
    "edges.temporal_cli": "edges.devserver.temporal_cli",
    "journal.checkpoint:Sealed": "journal.checkpoint:EncodedCheckpoint",
    "journal.checkpoint:seal": "journal.checkpoint:encode_checkpoint",
    "journal.checkpoint:unseal": "journal.checkpoint:decode_checkpoint",
    "journal.packing:LARGE": "journal.packing:LARGE_BYTES",
    "journal.packing:MOST": "journal.packing:MAX_VALUE_BYTES",
    "logic.compare": "diagnosis.compare",
    "logic.compare:compare": "diagnosis.compare:compare_journals",
    "logic.engine.graph:answer_changes": "logic.engine.writes:answer_changes",
    "logic.engine.graph:fit": "logic.engine.fitting:fit",
    "logic.engine.graph:migrated": "logic.engine.migration:migrated",
    "logic.forks:ForkWarning": "errors:ForkWarning",
    "logic.memories": "edges.memory.values",
    "logic.memories:matcher": "edges.memory.matching:matcher",
    "logic.memories:text_of": "edges.memory.matching:text_of",
    "logic.memories:words": "edges.memory.terms:terms",
    "logic.patterns": "diagnosis.patterns",
    "logic.patterns.damage": "diagnosis.damage",
    "logic.patterns.definitions": "diagnosis.patterns.definitions",
    "logic.patterns.detectors": "diagnosis.patterns.detectors",
    "logic.patterns.drift": "diagnosis.patterns.drift",
    "logic.patterns.findings": "diagnosis.findings",
    "logic.patterns.findings:duration": "logic.words:rough_duration",
    "logic.patterns.journal": "diagnosis.journal",
    "logic.patterns.legs": "diagnosis.patterns.legs",
    "logic.patterns.memory": "diagnosis.patterns.memory",
    "logic.patterns.reads": "diagnosis.patterns.reads",
    "logic.patterns.repeats": "diagnosis.patterns.repeats",
    "logic.patterns.spans": "diagnosis.patterns.spans",
    "logic.patterns.waits": "diagnosis.patterns.waits",
    "logic.programs.memory_tools": "edges.memory.tools",
    "logic.programs.tool:Approval": "logic.programs.tool:ApprovalRule",
    "logic.replay": "diagnosis.replay",
    "logic.replay.judge": "diagnosis.replay.judge",
    "logic.replay.memory": "edges.memory.recorded",
    "logic.replay.recording": "diagnosis.replay.recording",
    "logic.replay.rerun": "diagnosis.replay.rerun",
    "logic.spans.draft": "logic.spans.builder",
    "logic.spans.draft:Draft": "logic.spans.builder:SpanBuilder",
    "logic.spans.span:Event": "logic.spans:SpanEvent",
    "logic.spans.span:Link": "logic.spans:SpanLink",
    "logic.spans:Event": "logic.spans:SpanEvent",
    "logic.spans:Link": "logic.spans:SpanLink",
    "logic.transcript": "diagnosis.transcript",
    "web.lists:Card": "web.cards:Card",
    "web.lists:outcome": "web.inbox:outcome",
    "web.text:duration": "logic.words:duration",
    "web.text:plural": "logic.words:plural",
    "web.waterfall:Pause": "logic.spans.timeline:Pause",
}


def _renames() -> dict[str, dict[str, str]]:
    """For each module in the table, its names that have lines of their own."""
    found: dict[str, dict[str, str]] = {}
    for old, new in OLD_NAMES.items():
        module, _, name = old.partition(":")
        found.setdefault(f"threadline.{module}", {}).update({name: new} if name else {})
    return found


_RENAMES = _renames()


def install() -> None:
    # By name, since Temporal's sandbox imports this module afresh for each workflow run.
    if not any(type(finder).__module__ == __name__ for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())


class _Finder:
    """Finds the modules in the table, so that `_Loader` can add their old names."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _RENAMES:
            return None
        spec: ModuleSpec | None = ModuleSpec(name, None, is_package=_was_package(name))
        if name.removeprefix("threadline.") not in OLD_NAMES:
            found = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
            spec = next(filter(None, found), None)
        if spec:
            spec.loader = cast(Any, _Loader(spec.loader))
        return spec


class _Loader:
    """Not derived from `importlib.abc.Loader`, whose import would double the time that `import threadline` takes."""

    def __init__(self, real: Any) -> None:
        self._real = real

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name, namespace = module.__name__, vars(module)
        if self._real and module.__spec__:
            module.__loader__ = module.__spec__.loader = self._real
            self._real.exec_module(module)
        elif not _was_package(name):
            moved = import_module(f"threadline.{OLD_NAMES[name.removeprefix('threadline.')]}")
            if not _RENAMES[name]:  # then the old path gives the very module, so patching it works too
                sys.modules[name] = moved
                return
            kept = vars(moved).keys() - _RENAMES[name].keys()
            namespace.update((key, getattr(moved, key)) for key in kept if key[0] != "_")
        public = namespace.get("__all__") or [key for key in namespace if key[0] != "_"]
        namespace.update(__all__=[*public, *_RENAMES[name]], __getattr__=partial(_look_up, name))


def _was_package(name: str) -> bool:
    return any(other.startswith(f"{name}.") for other in _RENAMES)


def _look_up(module: str, name: str) -> Any:
    """On first use, since the name's new home may import the old one."""
    if name not in _RENAMES[module]:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    home, _, new = _RENAMES[module][name].partition(":")
    return getattr(import_module(f"threadline.{home}"), new)
