"""Getting spans accepted: batching them, and finding the ones that spoil a batch."""

import logging
from collections.abc import Iterator, Sequence

from threadline.edges.export.backlog import Backlog
from threadline.edges.export.bisection import Bisection, halves
from threadline.edges.export.credentials import NoCredentials
from threadline.edges.export.settings import Destination
from threadline.edges.export.transport import Answer, Transport
from threadline.errors import SettingError
from threadline.journal.values import dumps
from threadline.logic.spans import Span, to_otlp_json
from threadline.logic.spans.span import Attributes

log = logging.getLogger("threadline.export")

_MAX_REQUEST_BYTES = 3 * 1024 * 1024  # under the 4 MB that gRPC servers take by default
_MAX_GROUP_ATTRIBUTES = 8192  # in one ResourceSpans, which is Cloud Trace's limit


class Unavailable(Exception):
    """No request would do better now."""

    def __init__(self, retry_after: float = 0.0) -> None:
        self.retry_after = retry_after


class Sender:
    """For one thread at a time."""

    def __init__(self, destination: Destination, resource: Attributes) -> None:
        self._destination, self._resource = destination, resource
        self._transport: Transport | None = None
        try:
            self._transport = open_transport(destination)
        except NoCredentials as error:
            log.warning("%s It is tried again, and spans stay in the store until it works.", error)
        self.accepted = 0  # requests, ever
        self.problem = ""  # the latest reply that was not an acceptance

    def close(self) -> None:
        if self._transport:
            self._transport.close()

    def send(self, spans: Sequence[Span]) -> bool:
        """One request. False if it was refused for what it holds. Raises Unavailable."""
        return self._request(spans).verdict == "accepted"

    def deliver(self, backlogs: Sequence[Backlog]) -> None:
        """Take from each backlog the spans that get accepted. Raises Unavailable."""
        waiting = [backlog for backlog in backlogs if backlog.spans]
        sound = [backlog for backlog in waiting if not backlog.setbacks]
        if len(sound) > 1 and self.send([span for backlog in sound for span in backlog.spans.values()]):
            for backlog in sound:
                backlog.remove(list(backlog.spans.values()))
        # Each session gets a request of its own before any is searched, so none waits on another's fault.
        refused = [backlog for backlog in waiting if not self._offer(backlog, list(backlog.spans.values()))]
        search = Bisection(
            half for backlog in refused for half in halves([(backlog, span) for span in backlog.spans.values()])
        )
        for batch in search:
            search.record(batch, self._offer(batch[0][0], [span for _, span in batch]))

    def _offer(self, backlog: Backlog, spans: list[Span]) -> bool:
        """Whether these spans are done with."""
        if not spans:
            return True
        answer = self._request(spans)
        if answer.verdict != "accepted" and (len(spans) > 1 or not self._hopeless(backlog, spans[0], answer)):
            return False
        backlog.remove(spans)
        return True

    def _hopeless(self, backlog: Backlog, span: Span, answer: Answer) -> bool:
        """A backend that is set up wrongly refuses everything. Blame a span only if others got in between."""
        accepted_then = backlog.refused.setdefault(span.span_id, self.accepted)
        if answer.verdict != "refused" or accepted_then == self.accepted:
            return False
        log.error(
            'Span %s of session "%s" is skipped: %s refused it twice (%s) while it took others. '
            "It can still be read with: threadline trace %s",
            *(span.span_id, span.session, self._destination, answer.detail, span.session),
        )
        return True

    def _encode(self, spans: Sequence[Span]) -> bytes:
        groups = _groups(spans, _MAX_GROUP_ATTRIBUTES - len(self._resource))
        if self._destination.protocol == "http/json":
            parts = [part for group in groups for part in to_otlp_json(group, self._resource)["resourceSpans"]]
            return dumps({"resourceSpans": parts}).encode()
        from threadline.edges.export.protobuf import to_protobuf

        return b"".join(to_protobuf(group, self._resource) for group in groups)  # joined messages read as one

    def _request(self, spans: Sequence[Span]) -> Answer:
        body = self._encode(spans)
        if len(body) > _MAX_REQUEST_BYTES and len(spans) > 1:
            self.problem = "too large for one request"
            return Answer("refused")
        try:
            self._transport = self._transport or open_transport(self._destination)
            answer = self._transport.send(body)
        except (NoCredentials, SettingError) as error:
            answer = Answer("unavailable", str(error))
        if answer.verdict == "accepted":
            self.accepted += 1
            if answer.detail:
                log.warning(
                    "%s took a batch but left out %s. They aren't sent again.",
                    self._destination,
                    answer.detail,
                )
            return answer
        self.problem = answer.detail
        if answer.verdict == "unavailable" or answer.retry_after:
            raise Unavailable(answer.retry_after)
        return answer


def _groups(spans: Sequence[Span], max_attributes: int) -> Iterator[list[Span]]:
    group: list[Span] = []
    total = 0
    for span in spans:
        count = len(span.attributes) + sum(len(event.attributes) for event in span.events)
        count += sum(len(link.attributes) for link in span.links)
        if group and total + count > max_attributes:
            yield group
            group, total = [], 0
        group.append(span)
        total += count
    yield group


def open_transport(destination: Destination) -> Transport:
    if destination.protocol == "grpc":
        from threadline.edges.export.over_grpc import GrpcTransport

        return GrpcTransport(destination)
    from threadline.edges.export.over_http import HttpTransport

    return HttpTransport(destination)
