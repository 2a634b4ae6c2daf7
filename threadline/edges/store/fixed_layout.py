"""For a database that makes its tables from `layout`, and has no migrations of its own."""

from threadline.edges.store import layout
from threadline.edges.store.rows import Table
from threadline.errors import NewerFormat


class FixedLayout:
    """It keeps the layout's version, and gives it to `require_version` on connecting."""

    def tables(self) -> list[Table]:
        return layout.TABLES

    def is_newer(self) -> bool:
        return False

    def require_usable(self, part: str) -> None:
        """A store of another version isn't opened at all."""


def require_version(found: int, name: str) -> None:
    if found != layout.VERSION:
        raise NewerFormat(
            f"The store at {name} has layout {found}, and this threadline knows {layout.VERSION}. "
            "A newer release has changed it: upgrade threadline."
        )
