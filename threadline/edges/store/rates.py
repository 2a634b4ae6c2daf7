"""When each model with a limited rate was last called, or is about to be, by any worker."""

from threadline.edges.store.database import Database


class Rates:
    def __init__(self, db: Database) -> None:
        self._db = db

    def book(self, model: str, interval: float, within: float) -> float:
        """The seconds until the model's next turn. The turn is the caller's if they are at most `within`."""
        with self._db.transaction() as transaction:
            # An update, for its lock, so that the clock is read after any wait for another worker.
            ((last,),) = transaction.query(
                "INSERT INTO threadline_rates (model, turn_at) VALUES (?, 0) "
                "ON CONFLICT (model) DO UPDATE SET model = excluded.model RETURNING turn_at",
                (model,),
            )
            ((now,),) = transaction.query(self._db.clock)
            if last > now + 2 * within:  # none is booked so far ahead, so the clock was set back
                last = now
            wait = max(float(last + interval - now), 0.0)
            turn_at = now + wait if wait <= within else last
            transaction.execute("UPDATE threadline_rates SET turn_at = ? WHERE model = ?", (turn_at, model))
            return wait
