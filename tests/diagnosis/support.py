"""What the tests of patterns, compare and replay share."""

import json

from threadline.diagnosis.patterns import find_patterns
from threadline.edges.store.layout import CHECKPOINTS, SESSIONS
from threadline.journal.checkpoint import EncodedCheckpoint


async def places(client, session=None, **options):
    """Each finding as its kind, session and checkpoint."""
    return [(f.kind, f.session, f.checkpoint) for f in await find_patterns(client, session, **options)]


async def holding(session, type, nth=0, **fields):
    """The id of the checkpoint that holds a session's nth entry of a type, with these fields."""
    found = [
        checkpoint.id
        for checkpoint in await session.checkpoints()
        for entry in checkpoint.entries
        if entry.type == type and all(getattr(entry, name) == value for name, value in fields.items())
    ]
    return found[nth]


def tamper(store, change):
    assert store.db.write([change]) != [0]


def alter(store, session, seq, old, new, *, rehash=False):
    """Change a saved checkpoint, as a hand in the database would. With `rehash`, mend every hash after it."""
    parent = None
    for _, digest, encoded in list(store.rows(session, after=seq - 1, until=None if rehash else seq)):
        assert parent or old in encoded.text
        text = encoded.text.replace(old, new)
        if parent:
            text = text.replace(json.loads(text)["parent_hash"], parent)
        parent = EncodedCheckpoint(encoded.seq, text).hash if rehash else digest
        row = CHECKPOINTS.where(session=session, seq=encoded.seq)
        tamper(store, row.update(body=store.cipher.encrypt(text.encode()), hash=parent))
    if rehash:
        tamper(store, SESSIONS.where(id=session).update(hash=parent))


def looping(journal):
    journal.send("Where is it?")
    for _ in range(3):
        journal.say("", "look_up").finish("look_up", value="lost in the post")
    return journal.say("I don't know.")
