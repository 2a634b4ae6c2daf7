"""The application of the worker that a capture kills in the middle of a step."""

from tests.compatibility.anonymity import hide_this_machine
from tests.compatibility.conversations import teller

__all__ = ["teller"]

hide_this_machine()
