"""Running a past session again in memory. Only the model's replies come from outside. Start at `running.py`."""

from threadline.diagnosis.replay.rerun import Divergence, Replay
from threadline.diagnosis.replay.running import replay

__all__ = ["Divergence", "Replay", "replay"]
