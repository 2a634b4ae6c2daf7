from pydantic import BaseModel

from tests.support import is_open
from threadline import Ask, Graph


class Job(BaseModel):
    ok: bool = False
    items: list[int] = []
    done: list[int] = []


fragile = Graph("fragile", Job)


@fragile.step(retry=1)
def work(state: Job) -> dict:
    if not is_open("mended"):
        raise ConnectionError("The bank is away")
    return {"ok": True}


asking = Graph("asking", Job)


@asking.step()
def confirm(state: Job) -> Ask:
    return Ask("Go on?", into="ok")
