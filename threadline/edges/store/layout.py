"""The tables that every store has. Rows with a `session` column go when that session is deleted.

The SQL stores make theirs by migrations, which a test compares with these. The others make theirs from this, indexes
included, and refuse a store of another `VERSION`: so any change here needs a new version, and a way up from the old.
"""

from typing import Any

from threadline.edges.store.rows import NOT_NULL, Index, Table, above, below_column, conditions

VERSION = 1
"""The version of the layout in `TABLES`."""

TABLES: list[Table] = []
"""Every table that a store keeps."""


def _table(name: str, key: str, indexes: dict[str, Index] | None = None, /, **columns: Any) -> Table:
    """Each column is given its type, or its default."""
    types = {column: kind if isinstance(kind, type) else type(kind) for column, kind in columns.items()}
    defaults = {column: value for column, value in columns.items() if not isinstance(value, type)}
    TABLES.append(table := Table(name, types, tuple(key.split()), defaults, indexes or {}))
    return table


def _index(columns: str, **only: Any) -> Index:
    return Index(tuple(columns.split()), conditions(**only))


_BY_SESSION = {"by_session": _index("session")}

# Journals

SESSIONS = _table(
    "sessions",
    "id",
    {
        "by_age": _index("created_at"),
        "by_update": _index("updated_at"),
        "by_status": _index("status created_at"),
        "asking": _index("created_at", open_asks=above(0)),
        "unexported": _index("", exported=below_column("seq")),
        "by_source": _index("source", source=NOT_NULL),
    },
    id=str,
    program=str,
    task_queue=str,
    status=str,
    seq=0,
    hash="",
    source=str,
    source_seq=0,
    open_asks=0,
    created_at=float,
    updated_at=float,
    exported=0,
    lease_owner=str,
    lease_until=0.0,
    summary=bytes,
)
CHECKPOINTS = _table("checkpoints", "session seq", session=str, seq=int, hash=str, body=bytes)
LARGE_VALUES = _table("large_values", "session hash", session=str, hash=str, body=bytes)
# `label` and `value` are keyed hashes: of the key with its value, and of the value alone.
LABELS = _table(
    "threadline_labels",
    "label session",
    {"by_value": _index("value session"), **_BY_SESSION},
    label=str,
    session=str,
    value=str,
    body=bytes,
)

# Beside them

NOTES = _table("notes", "session step key", session=str, step=str, key=str, body=bytes)
DELTAS = _table("deltas", "session attempt position", session=str, attempt=str, position=int, body=bytes)
REFUSALS = _table("refusals", "session signal", session=str, signal=str, at=float, body=bytes)
# A fork's signal goes to its `target`, and shows on the `session` that it is made from.
SENT = _table(
    "threadline_sent",
    "id",
    {**_BY_SESSION, "by_target": _index("target"), "open": _index("at", refusal=None)},
    id=str,
    session=str,
    target=str,
    signal=str,
    at=float,
    confirmed=1,
    body=bytes,
    refusal=bytes,
)
# `due_at` is null once `on_failure` has been told. Only a finding has a `body`, and only until then.
ALERTS = _table(
    "threadline_alerts",
    "session id",
    {"due": _index("task_queue due_at seq", due_at=NOT_NULL)},
    session=str,
    id=str,
    task_queue=str,
    seq=0,
    seen=0,
    due_at=float,
    tries=0,
    body=bytes,
)

# Memory

MEMORIES = _table(
    "memories",
    "namespace slot",
    {
        "by_stamp": _index("stamp"),
        "by_writer": _index("written_by", written_by=NOT_NULL),
        "expiring": _index("expires_at", expires_at=NOT_NULL, body=NOT_NULL),
    },
    namespace=str,
    slot=str,
    version=int,
    stamp=int,
    written_by=str,
    updated_at=float,
    expires_at=float,
    body=bytes,
    model=str,
    vector=bytes,
)
MEMORY_CLOCK = _table("memory_clock", "id", id=int, epoch=str, stamp=int)
MEMORY_USES = _table(
    "memory_uses",
    "namespace slot session id",
    _BY_SESSION,
    namespace=str,
    slot=str,
    session=str,
    id=str,
    seq=int,
    op=str,
    version=int,
    at=float,
)

# Workers and the store itself

PROGRAMS = _table("programs", "task_queue name", task_queue=str, name=str, seen_at=float, body=bytes)
WORKERS = _table(
    "threadline_workers",
    "task_queue id",
    task_queue=str,
    id=str,
    name=str,
    format=int,
    definitions=str,
    seen_at=float,
    swept_at=0.0,
)
VERSIONS = _table(
    "threadline_versions",
    "task_queue program version",
    task_queue=str,
    program=str,
    version=str,
    first_at=float,
    seen_at=float,
    seen_by=str,
)
RATES = _table("threadline_rates", "model", model=str, turn_at=float)
ALERTS_SINCE = _table("threadline_alerts_since", "task_queue what", task_queue=str, what=str, at=float)
MARKS = _table("marks", "kind name", kind=str, name=str)
SECRETS = _table("threadline_secrets", "name", name=str, body=bytes)

# What pattern detection keeps between runs

# `hash` is the journal's when it was read, or '' for a damaged one, which is read again on every run.
# `settled` is 0 until the detectors that look across sessions have seen it.
ANALYSES = _table(
    "analyses",
    "session scope",
    {"unsettled": _index("", settled=0)},
    session=str,
    scope=str,
    hash=str,
    rules=str,
    settled=int,
)
FINDINGS = _table(
    "findings", "session scope id", {"by_scope": _index("scope")}, session=str, scope=str, id=str, body=bytes
)
EFFECTS = _table(
    "effects", "session position", {"by_family": _index("family")}, session=str, position=int, family=str, body=bytes
)
WAITS = _table(
    "waits",
    "session position",
    {"ended": _index("program topic at", seconds=NOT_NULL), "lasting": _index("program topic at", seconds=None)},
    session=str,
    position=int,
    program=str,
    topic=str,
    at=float,
    deadline=float,
    seconds=float,
    body=bytes,
)
LEGS = _table(
    "legs",
    "session position",
    {
        "by_version": _index("program version at", whole=1),
        "alike": _index("program version woken_by at", whole=1),
        "resumed": _index("program basis woken_by", resumed=1),
    },
    session=str,
    position=int,
    program=str,
    version=str,
    basis=str,
    woken_by=str,
    whole=int,
    resumed=int,
    at=float,
    steps=int,
    errors=int,
    calls=int,
    tokens=int,
    body=bytes,
)
# A finding on its way to the tracing backend, as it was first seen. `body` is null once it is accepted.
REPORTS = _table("reports", "session id", session=str, id=str, body=bytes)
