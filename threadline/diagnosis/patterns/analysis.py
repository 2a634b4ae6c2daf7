"""Running the detectors over the store, and keeping what they find. Its calls block."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from threadline.diagnosis.damage import Audit
from threadline.diagnosis.findings import Finding
from threadline.diagnosis.patterns import detectors, drift, memory, repeats, waits
from threadline.diagnosis.patterns.legs import ERRORS, OUTPUT, STEPS, legs
from threadline.diagnosis.patterns.saved import HISTORY, JOURNAL, USER, Analysis, BaselineKey, SavedFindings
from threadline.diagnosis.verify import History, audit
from threadline.edges.store import Store
from threadline.errors import NewerFormat

_NEWEST = 200  # of a program's sessions are read as the baseline for one of them


class Analyst:
    """One run of the detectors: `due`, `read` and `settle`, in that order."""

    def __init__(self, store: Store, users: Sequence[detectors.Detector]) -> None:
        self._store, self.saved = store, SavedFindings(store.db, store.cipher)
        self.unread: dict[str, NewerFormat] = {}  # by session
        self.users: dict[str, detectors.Detector] = {}  # by scope
        for function in dict.fromkeys(users):
            scope = USER + detectors.name_of(function)
            while scope in self.users:  # one factory may make several
                scope += "'"
            self.users[scope] = function
        self._rules = {JOURNAL: detectors.RULES} | {s: detectors.rules_of(f) for s, f in self.users.items()}

    def due(self, session: str | None, rescan: bool) -> dict[str, list[str]]:
        """The sessions to read, each with the scopes that want it."""
        everything = list(self._rules)
        if session is not None:
            head = self._store.head(session)
            others = self.saved.stale(JOURNAL, detectors.RULES, head.program, _NEWEST) if head else []
            return {id: [JOURNAL] for id in (*others, *self.saved.relatives(session))} | {session: everything}
        if rescan:
            return dict.fromkeys(self.saved.sessions(), everything)
        due: dict[str, list[str]] = {}
        for scope, rules in self._rules.items():
            for id in self.saved.stale(scope, rules):
                due.setdefault(id, []).append(scope)
        return due

    def read(self, due: Mapping[str, Sequence[str]], histories: Mapping[str, History]) -> None:
        analyses = []
        relied = []
        for session, scopes in due.items():
            try:
                checked = audit(self._store, session)
            except NewerFormat as error:
                self.unread[session] = error
                continue
            journal = checked.journal
            analysis = Analysis(session, journal.state.hash)
            if JOURNAL in scopes:
                self._built_in(analysis, checked, histories.get(session))
                if reliances := list(memory.reliances(journal)):
                    relied.append((analysis, journal, reliances))
            for scope in (scope for scope in scopes if scope != JOURNAL):
                analysis.findings[scope] = detectors.run_users(self.users[scope], journal)
            analyses.append(analysis)
        # After the journals, so that no write before a use is missed. Sessions often share a memory.
        writes = {key: self._writes(key) for key in {item.key for *_, reliances in relied for item in reliances}}
        for analysis, journal, reliances in relied:
            analysis.findings[JOURNAL] += detectors.own(journal, memory.overwritten(journal, reliances, writes))
        self.saved.save(analyses, self._rules)

    def _built_in(self, analysis: Analysis, checked: Audit, history: History | None) -> None:
        journal = checked.journal
        found = (finding for function in detectors.BUILT_IN for finding in function(journal))
        analysis.findings[JOURNAL] = [*checked.damage, *detectors.own(journal, found)]
        if history and not history.problem:
            disagrees = bool(
                analysis.findings.setdefault(HISTORY, checked.against(history.hashes, history.split_after))
            )
        else:  # what history said last time stands
            disagrees = bool(history) and self.saved.has(journal.session, HISTORY)
        if checked.damage or disagrees:
            analysis.hash = ""
        analysis.family, analysis.effects = journal.family, repeats.effects(journal)
        analysis.legs = list(legs(journal))
        # A journal that breaks off doesn't say how its waits ended.
        analysis.waits = waits.waits(journal) if journal.state.seq == checked.last else []

    def _writes(self, key: memory.Key) -> list[memory.Write]:
        uses = self._store.memory.uses(*key)
        return [memory.Write(u.at, u.session, u.checkpoint, u.op, u.version) for u in uses if u.op in ("put", "delete")]

    def settle(self) -> None:
        """Run again the comparisons across sessions that a newly read one takes part in."""
        changed = self.saved.unsettled()
        if not changed.sessions:
            return
        found: dict[tuple[str, ...], list[Finding]] = {}
        for family in changed.families:
            found["effects", family] = list(repeats.repeated_effects(self.saved.effects(family)))
        for key in changed.baselines:
            found["resume", *key] = self._after_resumes(key)
        for program in {key.program for key in changed.baselines}:
            found |= self._after_deploys(program, {key.version for key in changed.baselines if key.program == program})
        self.saved.settle(changed, found)

    def _after_resumes(self, key: BaselineKey) -> list[Finding]:
        baseline = drift.Baseline(self.saved.latest_alike(key, drift.SAMPLE))
        if baseline.size < drift.MIN_SAMPLE:
            return []
        steps, errors, tokens = map(baseline.bar, (STEPS, ERRORS, OUTPUT))
        odd = self.saved.resumed(key, steps=steps, errors=errors, calls=drift.MIN_EXCESS, tokens=tokens)
        return [found for leg in odd if (found := baseline.after_resume(leg))]

    def _after_deploys(self, program: str, changed: set[str]) -> Iterator[tuple[tuple[str, ...], list[Finding]]]:
        """Each version against the latest before it that has enough sessions."""
        versions = self.saved.versions(program)
        first = min((index for index, version in enumerate(versions) if version in changed), default=len(versions))
        for index in range(max(first, 1), len(versions)):
            for earlier in reversed(versions[:index]):
                old = self.saved.legs(program, earlier, drift.SAMPLE, last=True)
                if len({leg.place.session for leg in old}) < drift.MIN_SAMPLE:
                    continue
                if changed & {earlier, versions[index]}:
                    found = drift.after_deploy(old, self.saved.legs(program, versions[index], drift.SAMPLE, last=False))
                    yield ("deploy", program, versions[index]), [found] if found else []
                break

    def stuck(self, session: str | None, now: datetime, limit: float | None) -> Iterator[Finding]:
        for program, topic in self.saved.topics(session):
            usual = waits.Usual(topic, self.saved.waited(program, topic, waits.SAMPLE), limit)
            for wait in self.saved.lasting(program, topic, session, now.timestamp() - usual.limit, now.timestamp()):
                if found := waits.stuck(wait, usual, now):
                    yield found
