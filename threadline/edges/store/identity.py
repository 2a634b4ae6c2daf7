"""Which store this is, and which Temporal namespace it serves. A session's workflow carries its store's id."""

from threadline.edges.store import marks
from threadline.edges.store.database import Database, written
from threadline.edges.store.layout import MARKS
from threadline.errors import WrongStore
from threadline.journal.values import fingerprint


class Identity:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._id: str | None = None
        self._namespace: str | None = None

    def id(self) -> str:
        """It blocks the first time."""
        return self._id or self._keep_id()

    def _keep_id(self) -> str:
        """An id is made from the store's place, so that one which is emptied is still the same store."""
        self._id = self._first(marks.STORE, self._id or fingerprint(self._db.place)[:12])
        return self._id

    def _first(self, kind: str, name: str) -> str:
        """The store's one mark of a kind, which is this one if it had none."""
        while not (found := marks.marked(self._db, kind)):
            written(self._db, MARKS.where(kind=kind).hold().expecting(0), marks.mark(kind, name))
        return min(found)

    def claim(self, namespace: str) -> None:
        """For a worker. The first one binds the store to its namespace."""
        self._keep_id()
        self._check(self._first(marks.NAMESPACE, namespace), namespace)

    def require_namespace(self, namespace: str) -> None:
        if namespace != self._namespace:
            self._check(min(marks.marked(self._db, marks.NAMESPACE), default=None), namespace)

    def _check(self, bound: str | None, namespace: str) -> None:
        self._namespace = bound
        if self._namespace not in (None, namespace):
            raise WrongStore(
                f'The store at {self._db.name} belongs to the Temporal namespace "{self._namespace}", and this process '
                f'uses "{namespace}". Give each namespace a store of its own. If the sessions are to move here, stop '
                "the other namespace's workers and run: threadline rebind"
            )

    def rebind(self, namespace: str) -> str | None:
        """Returns the namespace that it belonged to."""
        before = marks.marked(self._db, marks.NAMESPACE)
        self._db.write([MARKS.where(kind=marks.NAMESPACE).delete(), marks.mark(marks.NAMESPACE, namespace)])
        self.claim(namespace)
        return min(before, default=None)

    def require_session(self, session: str, carried: str | None) -> None:
        """`carried` is the id that the session's workflow has. One from release 1.0 has none."""
        if carried not in (None, self.id()) and not self._answers_to(carried):
            raise WrongStore(
                f'Session "{session}" belongs to the store with the id {carried}, and this process uses the one at '
                f"{self._db.name}, whose id is {self.id()}. Give every worker and client the same THREADLINE_STORE, "
                "or with none, the same THREADLINE_HOME. "
                "If this store is to take the other's place, run: threadline rebuild"
            )

    def adopt(self, carried: str | None) -> None:
        """Answer for another store's sessions from now on."""
        if carried and not self._answers_to(carried):
            marks.leave(self._db, marks.FORMER_STORE, carried)

    def _answers_to(self, id: str | None) -> bool:
        return id == self.id() or any(id in marks.marked(self._db, kind) for kind in (marks.STORE, marks.FORMER_STORE))
