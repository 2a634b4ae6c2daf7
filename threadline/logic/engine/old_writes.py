"""Carrying writes that were made under another state model over to today's.

They are applied, by that model's rules, to the state as that model left it, and the result is migrated. Where the
migration only moves a field, its writes go on as they are. Otherwise the fields that come out differently are assigned.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from typing import Any

from pydantic import TypeAdapter, ValidationError

from threadline.errors import explain
from threadline.journal import changes, entries as e, tags
from threadline.journal.values import plain, same
from threadline.logic.engine import migration
from threadline.logic.engine.draft import Code, Stop
from threadline.logic.engine.migration import Comparer, Values
from threadline.logic.programs import assigning, hidden, merging, spelling
from threadline.logic.programs.shape import Misfit, Write
from threadline.logic.programs.spelling import ADD, OR, REPLACED, Fields
from threadline.logic.snapshots import Pending, Snapshot

_PLAIN_TYPES: dict[str, TypeAdapter[Any]] = {
    kind.__name__: TypeAdapter(kind) for kind in (bool, int, float, str, Decimal, date, datetime)
}


class Stranded(Stop):
    """A write has no certain meaning under today's model. An edit of one of `targets` replaces it."""

    def __init__(self, field: str, targets: Collection[str], cause: Exception) -> None:
        edit = " or ".join(f'"{target}"' for target in sorted(targets)) or "any field"
        super().__init__(
            f'A write to "{field}" was made under another state model, and can\'t be merged under this one: '
            f"{explain(cause).rstrip('.')}. An `edit` of {edit} replaces the write."
        )
        self.field, self.targets, self.cause = field, set(targets), cause

    def is_replaced_by(self, edited: Collection[str]) -> bool:
        return bool(self.targets.intersection(edited) if self.targets else edited)


class Carrier:
    """Takes the writes of one model. Raises Stranded."""

    def __init__(self, code: Code, values: Values, pending: Sequence[Pending]) -> None:
        self.kept: list[Pending] = []  # today's model has no field for them
        self.passed: dict[int, list[Write]] = defaultdict(list)  # by a write's id: to be merged like today's
        self.targets: dict[str, set[str]] = {}  # for each field that was written, today's fields that depend on it
        self._code, self._shape, self._values = code, code.graph.shape, values
        self._migrate = partial(migration.migrated, code)
        self._writes: dict[str, list[Pending]] = defaultdict(list)
        for write in pending:
            self._writes[write.field].append(write)
        snapshot = _snapshot(code, pending[0].model, self._writes)
        self._base, self._types = _as_seen(snapshot, pending[0].model), snapshot.types | (pending[0].model or {})
        self._base_types, self._since = snapshot.types, snapshot.since if pending[0].model else []
        self._rules: dict[str, str] = {}

    def carry(self, taken: Collection[str] = ()) -> list[e.Changed]:
        """The assignments. None may be to a field that is `taken` by another write."""
        for write in self._since:
            earlier = Carrier(self._code, self._values, [write])
            earlier._base = self._base
            with suppress(Stranded):  # an edit replaced it
                self._base = earlier._written()
        written = self._written()
        if not self._rules:
            return []
        with self._blaming(next(iter(self._rules))):
            before, after = self._migrate(self._base), self._migrate(written)
            differing = migration.comparer(self._code, self._values, self._base, written)
        changed, moved = differing(before, after), set[str]()
        for name in self._rules:
            with self._blaming(name):
                self.targets[name] |= migration.dependants(self._code, written, name)
                homes = {home for home in self.targets[name] if self._only_moves(name, home, written, before, after)}
                if not homes and name not in self._base and self._rules[name] != REPLACED:
                    raise Stop("the value that it was added to isn't known")
                writes = self._writes[name][-1:] if self._rules[name] == REPLACED else self._writes[name]
                for home in sorted(homes):
                    for write in writes:
                        self.passed[id(write)].append(self._write(write.writer, home, self._update(write)))
            moved |= homes
        # A write of the value that a field held already still overrides what has been written there since.
        again = {target for name, rule in self._rules.items() if rule == REPLACED for target in self.targets[name]}
        overtaken, assigned = differing(before, self._values), {}
        for target in (name for name in self._shape.fields if name in (changed | (again & overtaken)) - moved):
            sources = [name for name in self._rules if target in self.targets[name]] or list(self._rules)
            self.targets[sources[0]].add(target)
            with self._blaming(sources[0]):
                if target in taken:
                    raise Stop(f'another step wrote "{target}" too')
                if self._appends(sources, target, before, after, differing):
                    continue
                if target not in overtaken or not self._adds(sources, target, before, after, written):
                    assigned[target] = self._writes[sources[0]][-1]
        return self._checked(assigned, after)

    def _written(self) -> Values:
        """The old state after the writes."""
        written = dict(self._base)
        for name in self._writes:
            with self._blaming(name):
                if self._is_unaffected(name):
                    self._pass_on(name)
                elif self._is_used(name):
                    written[name] = self._applied(name)
        return written

    @contextmanager
    def _blaming(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise Stranded(name, self.targets.get(name, ()), error) from error

    def _is_unaffected(self, name: str) -> bool:
        """Whether today's model has the field as it was, and the migration neither changes it nor reads it."""
        old, shape = self._types.get(name, ""), self._shape
        if name not in self._base or name not in shape.fields:
            return False
        new, rule = shape.fields[name], spelling.rule_of(old)
        renamed = {rule, spelling.rule_of(new)}.isdisjoint((REPLACED, ADD, OR))  # one reducer of the user's, or two
        if old not in (new, shape.short_fields[name]) and not (
            renamed and spelling.type_of(old) == spelling.type_of(new)
        ):
            return False
        given = [self._base[name], *(self._own_update(write) for write in self._writes[name])]
        with suppress(Stop):
            left = all(same(self._migrate(self._base | {name: value}).get(name), value) for value in given)
            return left and migration.dependants(self._code, self._base, name) <= {name}
        return False

    def _own_update(self, write: Pending) -> Any:
        return self._shape.as_update(write.field, write.value) if write.ask else write.value

    def _pass_on(self, name: str) -> None:
        self.targets[name] = {name}
        for write in self._writes[name]:
            self.passed[id(write)].append(passed := self._write(write.writer, name, self._own_update(write)))
            self._shape.check_update(self._values, hidden.without(dict(passed.update), passed.kept))

    def _is_used(self, name: str) -> bool:
        """Otherwise its writes are kept aside, or dropped with a field that the migration drops."""
        code, base = self._code, {name: self._writes[name][-1].value} | self._base
        self.targets[name] = {name} & self._shape.fields.keys()
        try:
            stays = name in self._migrate(base)
        except Stop:  # an edit has repaired what the migration couldn't
            if self._types.get(name) not in (self._shape.fields.get(name, ""), self._shape.short_fields.get(name, "")):
                raise
            for write in self._writes[name]:
                self.passed[id(write)].append(Write(write.writer, {name: self._own_update(write)}))
            return False
        self.targets[name] |= migration.dependants(code, base, name)
        if self.targets[name] or migration.looks_at(code, base, [(name,)]):
            return True
        if stays:
            self.kept += self._writes[name]
        elif name not in self._base and (targets := migration.dependants(code, {name: base[name]}, name)):
            self.targets[name] = targets
            raise Stop("the migration passes over it, and the state was never saved with it")
        return False

    def _applied(self, name: str) -> Any:
        """The field after its writes, as the old model would have left it."""
        shape, writes, spelled = self._shape, self._writes[name], self._types.get(name, "")
        if self._code.graph.migrate and self._base_types.get(name, spelled) != spelled:
            raise Stop("the state was never saved under that model")
        rule = spelling.rule_of(spelled)
        # Release 1.0 recorded no rule. And where two steps wrote one field, today's reducer is the fix for that.
        if rule is None or (rule == REPLACED and len({write.writer for write in writes}) > 1 and writes[0].model):
            homes = {name} & self.targets[name] or self.targets[name]
            rules = {spelling.rule_of(shape.fields[home]) or REPLACED for home in homes} or {REPLACED}
            kinds = {spelling.outer(text) for text in (spelled, *(shape.fields[home] for home in homes)) if text}
            retyped = len(kinds) > 1 and not kinds <= {"int", "float", "Decimal"}
            if len(rules) > 1 or (retyped if rules != {REPLACED} else len(writes) > 1 and writes[0].model):
                raise Stop("it isn't known how the field combined its writes")
            (rule,) = rules
        self._rules[name] = rule
        kind, updates = spelling.type_of(spelled), list(map(self._update, writes))
        if rule == REPLACED:
            return updates[-1]
        if name not in self._base:
            return updates[-1]  # which is enough to see whether the migration only moves it
        twin = next((home for home in sorted(self.targets[name]) if self._reduces_alike(name, home, kind)), None)
        if twin is None:
            value = self._base[name]
            for update in updates:
                value = _reduced(rule, kind, value, update)
            return value
        values = changes.detached(self._values | {twin: self._base[name]})
        for change in merging.merge(shape, values, [self._write(name, twin, update) for update in updates]):
            changes.apply(values, change)
        return values[twin]

    def _update(self, write: Pending) -> Any:
        kind = spelling.type_of(self._types.get(write.field, "list"))
        rule = self._rules[write.field]
        value = spelling.as_update(f"{kind} ({rule})", write.value) if write.ask else write.value
        return _converted(kind, value) if rule in (REPLACED, ADD, OR) else value

    def _reduces_alike(self, name: str, home: str, kind: str) -> bool:
        """Whether one of today's fields can stand in for the old one, whose reducer is gone with its code."""
        shape, rule = self._shape, self._rules[name]
        if spelling.rule_of(shape.fields[home]) != rule:
            return False
        if kind in (spelling.type_of(shape.fields[home]), shape.short_fields[home]):
            return True
        with suppress(Stop):  # its type has changed, but perhaps in no way that concerns the migration
            given = [self._base.get(name), *map(self._update, self._writes[name])]
            left = all(same(self._migrate(self._base | {name: value}).get(home), value) for value in given)
            return left and rule not in (ADD, OR)
        return False

    def _only_moves(self, name: str, home: str, written: Values, before: Values, after: Values) -> bool:
        rule = self._rules[name]
        return (
            spelling.rule_of(self._shape.fields[home]) == rule
            and home in after
            and same(after[home], written[name])
            and (rule == REPLACED or name not in self._base or same(before.get(home), self._base[name]))
        )

    def _write(self, writer: str, name: str, value: Any) -> Write:
        """With the nested keys that today's model lacks and the migration doesn't use up."""
        written = self._values | {name: value}
        kept = migration.to_keep(self._code, self._migrate, written, written, {})
        return Write(writer, {name: value}, [path for path in kept if path[0] == name])

    def _appends(self, sources: list[str], target: str, before: Values, after: Values, differing: Comparer) -> bool:
        """Pass on a list's new items alone, since the migration may have given the others ids."""
        old, new = before.get(target), after.get(target)
        rules = {self._rules[name] for name in sources} | {spelling.rule_of(self._shape.fields[target])}
        if rules != {ADD} or not (isinstance(old, list) and isinstance(new, list)):
            return False
        if target in differing(before, after | {target: new[: len(old)]}):
            return False
        last = self._writes[sources[0]][-1]
        self.passed[id(last)].append(self._write(last.writer, target, new[len(old) :]))
        return True

    def _adds(self, sources: list[str], target: str, before: Values, after: Values, written: Values) -> bool:
        """For a field that has changed since the migration: pass on what was added. False if it may be assigned."""
        rules, old, new = {self._rules[name] for name in sources}, before.get(target), after.get(target)
        others = (name for name in written if name not in sources)
        if rules == {REPLACED} and not any(target in migration.dependants(self._code, written, o) for o in others):
            return False
        added = new - old if isinstance(old, int | float) and isinstance(new, int | float) else None
        if added is None or rules | {spelling.rule_of(self._shape.fields[target])} != {ADD}:
            raise Stop(f'"{target}" has changed since, and the write would undo that')
        last = self._writes[sources[0]][-1]
        self.passed[id(last)].append(self._write(last.writer, target, added))
        return True

    def _checked(self, assigned: dict[str, Pending], after: Values) -> list[e.Changed]:
        """The assignments, once they and each field's other writes are known to fit."""
        values, made = self._values, []
        if assigned:
            wanted = {name: value for name, value in values.items() if name not in assigned}
            wanted |= {name: after[name] for name in assigned if name in after}
            kept = migration.to_keep(self._code, self._migrate, wanted, wanted, {})
            with self._blaming(next(iter(assigned.values())).field):
                found = assigning.assign(self._shape, values, wanted, "", kept)
            made = [c.model_copy(update={"writer": assigned[c.field].writer}) for c in found if c.field in assigned]
        for name in self._rules:
            with self._blaming(name):
                for write in (write for pending in self._writes[name] for write in self.passed[id(pending)]):
                    self._shape.check_update(values, hidden.without(dict(write.update), write.kept))
        return made


def _snapshot(code: Code, model: Fields | None, names: Collection[str]) -> Snapshot:
    """The state as that model left it. Failing that, the latest that has these fields as the model spells them."""
    latest_first = [code.frame.snapshot(), *reversed(code.frame.snapshots)]
    found = [s for s in latest_first if all(name in s.values for name in names)]
    if model is None:  # they were kept aside, so the model of that time lacked them
        found = [s for s in found if not any(name in (s.fields or ()) for name in names)]
    else:
        alike = [s for s in found if all(s.types.get(name) == model[name] for name in names if name in model)]
        found = [s for s in found if s.fields == model] or alike
    return (found or latest_first)[0]


def _as_seen(snapshot: Snapshot, model: Fields | None) -> Values:
    """Without what a rollback left there: the newer model's fields, or the older one's defaults."""
    if model is None:
        seen: Values = hidden.without(snapshot.values, snapshot.defaults)
        return seen
    return {name: value for name, value in snapshot.values.items() if name in model}


def _converted(kind: str, value: Any) -> Any:
    """As the old model would have saved it. Only the plainest types are known by their spelling alone."""
    adapter = _PLAIN_TYPES.get(kind.removesuffix(" | None"))
    if adapter is None or value is None or tags.has_tags(value):
        return value
    try:
        return plain(adapter.validate_python(value))
    except ValidationError as error:
        raise Misfit(explain(error)) from None


def _reduced(rule: str, kind: str, value: Any, update: Any) -> Any:
    """Only for types whose saved form works as the value does: a Decimal's, for one, is text."""
    outer = "" if tags.is_wrapped(value) or tags.is_wrapped(update) else spelling.outer(kind)
    if rule == ADD and outer in ("list", "tuple", "str", "int", "float"):
        if isinstance(value, list) and not isinstance(update, list):
            raise Misfit("the field is a list, so what is added to it must be a list")
        return value + update
    if rule == OR and outer in ("set", "frozenset"):
        return value + [item for item in update if item not in value]
    if rule == OR and outer in ("dict", "bool", "int"):
        return value | update
    raise Stop(f"its {rule} for {kind} is gone")
