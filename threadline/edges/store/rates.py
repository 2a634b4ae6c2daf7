"""When each model with a limited rate was last called, or is about to be, by any worker."""

import threading

from threadline.edges.store.database import Database, written
from threadline.edges.store.layout import RATES
from threadline.edges.store.reading import value


class Rates:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._turn = threading.Lock()  # so that only processes race, and not their threads too

    def book(self, model: str, interval: float, within: float) -> float:
        """The seconds until the model's next turn. The turn is the caller's if they are at most `within`."""
        row = RATES.where(model=model)
        with self._turn:
            while True:
                saved, now = value(self._db, row, "turn_at"), self._db.now()
                last = saved or 0.0
                if last > now + 2 * within:  # none is booked so far ahead, so the clock was set back
                    last = now
                wait = max(float(last + interval - now), 0.0)
                turn_at = now + wait if wait <= within else last
                change = (
                    RATES.insert(model=model, turn_at=turn_at)
                    if saved is None
                    else row.where(turn_at=saved).update(turn_at=turn_at)
                )
                if turn_at == saved or written(self._db, change.expecting(1)):
                    return wait
