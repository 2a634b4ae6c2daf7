"""Which task queues' workers may run each other's steps."""

from threadline.edges.store.database import Database


def sharing_programs(db: Database, task_queue: str) -> list[str]:
    """A task queue, and the others on which one of its programs has been offered."""
    sql = (
        "SELECT DISTINCT task_queue FROM programs "
        "WHERE task_queue <> ? AND name IN (SELECT name FROM programs WHERE task_queue = ?)"
    )
    return [task_queue, *(name for (name,) in db.query(sql, (task_queue, task_queue)))]
