"""Which findings of a search a visitor sees who is confined to some labels."""

from datetime import UTC, datetime

from tests.web.stores import begin
from threadline.diagnosis.findings import Place
from threadline.edges.store.removal import remove
from threadline.web import searches


async def test_only_findings_that_rest_on_their_own_sessions(offline, monkeypatch):
    def opened(id, tenant):
        begin(offline.store, id).signal("message", text="Hi", labels={"tenant": tenant})

    def finding(session, kind, **evidence):
        place = Place(session=session, checkpoint=1, program="support", version="1", at=datetime.now(UTC))
        return place.finding(kind, "A summary.", **evidence)

    own = [
        finding("ours", "memory_overwritten", changed_by="ours-too"),
        finding("ours", "memory_overwritten", changed_by=None),
        finding("ours", "repeated_side_effect", first_session="ours"),
    ]
    everything = [
        *own,
        finding("ours", "memory_overwritten", changed_by="theirs"),
        finding("ours", "repeated_side_effect", first_session="theirs"),
        finding("ours", "behaviour_drift", sessions_before=20),
        finding("ours", "stuck", usual=60.0, sample=200),
        finding("theirs", "loop"),
    ]

    async def planted(*_, **__):
        return everything

    for id, tenant in (("ours", "acme"), ("ours-too", "acme"), ("theirs", "zenith")):
        opened(id, tenant)
    monkeypatch.setattr(searches, "find_patterns", planted)
    search, confined = await searches.search(offline, {}, print), offline.store.within({"tenant": "acme"})
    assert (search.seen_from(offline.store), search.seen_from(confined)) == (everything, own)

    remove(offline.store, "theirs")
    opened("theirs", "acme")
    assert search.seen_from(confined) == own
