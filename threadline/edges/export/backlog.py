"""One session's spans that are made and not yet accepted."""

from threadline.edges.store import Store
from threadline.edges.store.outbox import Claim
from threadline.logic.spans import Span, TraceOptions, Tracer

_MAX_REFUSED = 256


class Backlog:
    """It can be dropped at any time: the journal gives the same spans again."""

    def __init__(self, claim: Claim, options: TraceOptions) -> None:
        self.claim = claim
        self.spans: dict[str, Span] = {}  # by id, in the journal's order
        self.refused: dict[str, int] = {}  # by id: how many requests the backend had accepted by then
        self.setbacks = 0  # rounds in a row that left spans behind
        self._options, self._tracer = options, Tracer(options)
        self._seq, self._hash = 0, ""

    def follows(self, claim: Claim) -> bool:
        """False if the id is now another session's, or the store has gone back in time."""
        known = self.claim
        return claim.created_at == known.created_at and claim.exported >= known.exported and claim.seq >= known.seq

    def fill(self, store: Store, claim: Claim, limit: int) -> None:
        """Read on until about `limit` spans wait, not counting those that the backend has refused."""
        self.claim = claim
        self.remove([span for span in self.spans.values() if span.checkpoint <= claim.exported])
        limit += min(len(self.refused), _MAX_REFUSED)
        if self._seq and store.hash_at(claim.session, self._seq) != self._hash:  # it has been mended from history
            self.remove(list(self.spans.values()))
            self._tracer, self._seq = Tracer(self._options), 0
        if len(self.spans) >= limit or self._seq >= claim.seq:
            return
        for checkpoint in store.scan(claim.session, after=self._seq, until=claim.seq):
            spans = self._tracer.feed(checkpoint)
            self._seq, self._hash = checkpoint.seq, checkpoint.hash
            if checkpoint.seq > claim.exported:
                self.spans.update((span.span_id, span) for span in spans)
            if len(self.spans) >= limit:
                return

    def remove(self, spans: list[Span]) -> None:
        for span in spans:
            self.spans.pop(span.span_id, None)
            self.refused.pop(span.span_id, None)

    @property
    def exported(self) -> int:
        """The checkpoint up to which nothing waits."""
        return next((span.checkpoint - 1 for span in self.spans.values()), self._seq)
