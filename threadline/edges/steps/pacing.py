"""A model step waits for its turn at the model before its attempt's time starts to run."""

from dataclasses import dataclass

from threadline.edges.memory.search import MemorySearch
from threadline.edges.models import Models
from threadline.edges.steps.model_step import model_of
from threadline.edges.steps.runner import OnLate, Prepared, Runner
from threadline.edges.store import Store
from threadline.journal import entries as e
from threadline.logic.engine.draft import Code
from threadline.logic.engine.facts import Outcome
from threadline.logic.programs.options import Model
from threadline.logic.spans import TraceOptions

# Seconds, after which the attempt goes back to the task queue. It is less than a stopping worker gives its steps.
PATIENCE = 20.0


@dataclass(frozen=True, kw_only=True)
class _Paced(Prepared):
    model: Model
    since: float  # when the attempt was planned, so that one which comes back keeps its place in the line


class PacedRunner(Runner):
    def __init__(
        self, store: Store, search: MemorySearch, tracing: TraceOptions, max_threads: int, models: Models
    ) -> None:
        super().__init__(store, search, tracing, max_threads)
        self._models = models

    def prepare(self, code: Code, entry: e.Attempted) -> Prepared:
        prepared, step = super().prepare(code, entry), code.state.steps[entry.step]
        if callable(prepared.job) and step.traits.calls_model and step.running:
            return _Paced(**vars(prepared), model=model_of(code, step), since=step.running.since.timestamp())
        return prepared

    async def run(self, prepared: Prepared, on_late: OnLate) -> Outcome | None:
        """None too if the model's turn didn't come."""
        if isinstance(prepared, _Paced) and not await self._models.wait_ahead(prepared.model, prepared.since, PATIENCE):
            return None
        return await super().run(prepared, on_late)
