"""What the model calls of one tree of runs have found out, for those that come after them."""

from collections import deque
from typing import Any

from loopbound.state.prompt_memory import PromptMemory
from loopbound.values.amounts import Amounts


class Learned:
    def __init__(self) -> None:
        self.prompts = PromptMemory()
        self.tiers: dict[str, str] = {}
        """The service tier of each model's last reply."""
        self.longest_reply = 0
        self.unanswered: dict[int, list[Any]] = {}
        """The charges for requests that got no reply, by a hash of the request."""
        self.dearest: dict[str, Amounts] = {}
        """The most that a call off the wire has cost, by model."""
        self.shown: deque[object] = deque(maxlen=16)
        """Objects in recent prompts off the wire, kept so that their ids are not reused."""
