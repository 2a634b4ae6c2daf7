"""Running a past session again in memory. Only the model's replies come from outside. Start at `running.py`."""

from typing import TYPE_CHECKING

from threadline import lazy

if TYPE_CHECKING:
    from threadline.diagnosis.replay.rerun import Divergence as Divergence, Replay as Replay
    from threadline.diagnosis.replay.running import replay as replay

_HOMES = {
    "diagnosis.replay.rerun": "Divergence Replay",
    "diagnosis.replay.running": "replay",
}

if not TYPE_CHECKING:  # or a type checker would accept any name
    __getattr__ = lazy.exports(globals(), _HOMES)
