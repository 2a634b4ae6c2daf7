"""For a database that makes its tables from `layout`, and has no migrations of its own."""

from threadline.edges.store import layout
from threadline.edges.store.rows import Table
from threadline.errors import NewerFormat


class FixedLayout:
    """A base for a database whose tables never migrate.

    The database keeps `VERSION`, and gives what it finds to `require_version` on connecting.
    """

    def tables(self) -> list[Table]:
        """Always `TABLES`."""
        return layout.TABLES

    def is_newer(self) -> bool:
        """Never, since a store of another version isn't opened."""
        return False

    def require_usable(self, part: str) -> None:
        """Does nothing, since a store of another version isn't opened."""


def require_version(found: int, name: str) -> None:
    """Refuse a store whose layout isn't this release's.

    Args:
        found: The `VERSION` that the store has kept.
        name: The store's name, for the message.

    Raises:
        NewerFormat: It is another version.
    """
    if found != layout.VERSION:
        raise NewerFormat(
            f"The store at {name} has layout {found}, and this threadline knows {layout.VERSION}. "
            "A newer release has changed it: upgrade threadline."
        )
