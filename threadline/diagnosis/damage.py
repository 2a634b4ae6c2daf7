"""`state_corruption`: a broken hash chain, a store that disagrees with history, or a broken invariant."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from functools import partial

from threadline.diagnosis.findings import Finding, Place
from threadline.diagnosis.journal import Journal
from threadline.errors import DamagedJournal, explain
from threadline.journal import entries as e
from threadline.journal.checkpoint import EncodedCheckpoint, decode_checkpoint
from threadline.journal.packing import large_values
from threadline.journal.values import brief

KIND = "state_corruption"

Row = tuple[
    str, str, EncodedCheckpoint
]  # the session that holds a checkpoint, the hash that it was saved under, and itself
Load = Callable[[str, str], bytes | None]  # a large value, by its holder and hash


class Audit:
    """A journal as far as it can be trusted, and what is wrong with it."""

    def __init__(self, session: str, program: str, created_at: datetime) -> None:
        self.journal = Journal(session, program)
        self.damage: list[Finding] = []
        self.hashes: dict[int, str] = {}  # as saved
        self.last = 0
        self._created_at = created_at

    def read(self, rows: Iterable[Row], load: Load, last: int, last_hash: str) -> None:
        """Take in the saved checkpoints, up to the first that is damaged. `last` is where the store says they end."""
        self.last, state = last, self.journal.state
        try:
            for holder, digest, encoded in rows:
                if encoded.seq != state.seq + 1:
                    break
                self.hashes[encoded.seq] = digest
                if digest != encoded.hash:
                    return self._broken(
                        encoded.seq, "was altered after it was written", saved=digest, found=encoded.hash
                    )
                if not self._add(encoded, partial(load, holder)):
                    return None
        except DamagedJournal as error:
            return self._broken(state.seq + 1, "can't be read", error=str(error))
        if state.seq < last:
            self._broken(state.seq + 1, "is missing from the store")
        elif state.hash != last_hash:
            self._broken(last, "is not the one that the session's record ends with", saved=last_hash, found=state.hash)
        return None

    def _add(self, encoded: EncodedCheckpoint, load: Callable[[str], bytes | None]) -> bool:
        journal, used = self.journal, {}

        def checked(digest: str) -> bytes | None:
            data = None
            with suppress(DamagedJournal):  # it can't be decrypted
                data = load(digest)
            used[digest] = data is not None and hashlib.sha256(data).hexdigest() == digest
            return data if used[digest] else None

        checkpoint = decode_checkpoint(journal.session, encoded, checked)
        if checkpoint.parent_hash != journal.state.hash:
            hashes = {"saved": checkpoint.parent_hash, "found": journal.state.hash}
            self._broken(max(encoded.seq - 1, 1), "is not the one that the next was written after", **hashes)
            return False
        if lost := [digest for digest, sound in used.items() if not sound]:
            sizes = large_values(encoded.document())
            summary = (
                f"A large value of checkpoint {encoded.seq} is missing or altered. "
                "History holds only its hash, so restore the store from a backup."
            )
            self.damage.append(self._finding(encoded.seq, summary, "large_value", sizes={d: sizes[d] for d in lost}))
        try:
            journal.add(checkpoint)
        except (LookupError, ValueError, TypeError, AttributeError, AssertionError) as error:
            self._broken(encoded.seq, "doesn't follow from those before it", error=explain(error))
            return False
        return True

    def against(self, history: Mapping[int, str], split_after: int | None = None) -> list[Finding]:
        """`history` has hashes by checkpoint, and was read before the store, which may be ahead of it."""
        if split_after is None:
            return self._disagreement(history)
        summary = (
            f"The journal is split: history holds two ways on from checkpoint {split_after}, as after a restored "
            "backup. Steps after it may have run twice. The Temporal UI shows both runs."
        )
        return [self._finding(split_after, summary, "split"), *self._disagreement(history)]

    def _disagreement(self, history: Mapping[int, str]) -> list[Finding]:
        way_out = f"Check that every worker uses one store, then: threadline rebuild {self.journal.session}"
        for seq, digest in sorted(history.items()):
            if seq > self.last:
                summary = f"The store ends at checkpoint {self.last}, and Temporal's history at {max(history)}."
                return [self._finding(seq, f"{summary} {way_out}", "history", history=digest)]
            if self.hashes.get(seq, digest) != digest:
                summary = f"The store and Temporal's history disagree from checkpoint {seq}."
                return [self._finding(seq, f"{summary} {way_out}", "history", history=digest, saved=self.hashes[seq])]
        return []

    def _broken(self, seq: int, problem: str, **evidence: str) -> None:
        summary = f"Checkpoint {seq} {problem}. Restore it with: threadline rebuild {self.journal.session}"
        self.damage.append(self._finding(seq, summary, "chain", **evidence))

    def _finding(self, seq: int, summary: str, check: str, /, **evidence: object) -> Finding:
        journal = self.journal
        known = journal.checkpoints[:seq]
        version = next((event.version for event in reversed(journal.events) if event.checkpoint.seq <= seq), "")
        at = known[-1].at if known else self._created_at
        place = Place(session=journal.session, checkpoint=seq, program=journal.program, version=version, at=at)
        return place.finding(KIND, summary, None, check, check=check, **evidence)


def broken_invariants(journal: Journal) -> Iterator[Finding]:
    """A finding for each time that one of the program's invariants stopped holding."""
    written: dict[str, dict[str, None]] = defaultdict(dict)  # the writers in this checkpoint, by place
    seq = 0
    for event in journal.events:
        entry = event.entry
        if event.checkpoint.seq != seq:
            seq, written = event.checkpoint.seq, defaultdict(dict)
        if isinstance(entry, e.Changed):
            written[event.place][entry.writer] = None
        elif isinstance(entry, e.Finished) and event.step and event.step.thread is not None and event.name:
            written[event.place][event.name] = None
        elif isinstance(entry, e.InvariantBroken):
            writers = written[entry.name.partition(" in ")[2]]  # an inner graph's has its place in its name
            cause = f" after a write by {', '.join(writers)}" if writers else ""
            detail = f" ({brief(entry.detail, 200)})" if entry.detail else ""
            yield journal.place(event).finding(
                KIND,
                f"The invariant {entry.name} stopped holding{cause}{detail}. "
                f"See: threadline state {journal.session} --at {seq}",
                next(reversed(writers), None),
                entry.name,
                check="invariant",
                invariant=entry.name,
                detail=entry.detail,
                writers=list(writers),
            )
