"""What the model calls of one tree of runs know of each other."""

from collections import deque

from loopbound.state.prompt_memory import PromptMemory
from loopbound.state.run import RunState
from loopbound.values.amounts import Amounts


class Turn:
    """One call's place in a conversation. Calls that overlap are branches, and none repeats another."""

    thread = -1
    solo = True


class Traffic:
    def __init__(self, root: RunState) -> None:
        self._lock = root.tree.lock
        self.prompts = PromptMemory()
        self.shown: deque[object] = deque(maxlen=16)
        """Objects in recent prompts off the wire, kept so that their ids are not reused."""
        self.tiers: dict[str, str] = {}
        """The service tier of each model's last reply."""
        self.dearest: dict[str, Amounts] = {}
        """The most that a call off the wire has cost, by model."""
        self.last_caps: dict[object, int] = {}
        """The last working cap of each kind of call, which the next tries first."""
        self.had_ample_room: dict[object, bool] = {}
        """The kinds of call whose last one was far from any limit. The next is first tried as it is."""
        self.longest_reply = 0
        self._unanswered = 0  # tool calls that a model asked for and that have not reached a governed tool
        self._active: dict[int, set[Turn]] = {}  # calls that are waiting or in flight, by conversation

    def join(self, thread: int) -> Turn:
        turn = Turn()
        with self._lock:
            group = self._active.setdefault(thread, set())
            if len(group) == 1:
                next(iter(group)).solo = False
            turn.thread, turn.solo = thread, not group
            group.add(turn)
        return turn

    def leave(self, turn: Turn) -> None:
        with self._lock:
            if group := self._active.get(turn.thread):
                group.discard(turn)
                if not group:
                    del self._active[turn.thread]

    def side_by_side(self) -> int:
        with self._lock:
            return sum(map(len, self._active.values()))

    def note_reply(self, turn: Turn, tool_calls: int, output_tokens: int) -> None:
        """Called with the tree's lock."""
        is_only_call = turn.solo and len(self._active) < 2
        self._unanswered = tool_calls + (0 if is_only_call else self._unanswered)
        if output_tokens > self.longest_reply:
            self.longest_reply = output_tokens

    def take_asked_tool_call(self) -> bool:
        """Whether a model is waiting for the result of the tool call that begins now."""
        with self._lock:
            was_asked = self._unanswered > 0
            self._unanswered -= was_asked
        return was_asked

    def note_cost_off_the_wire(self, model: str, charge: Amounts) -> None:
        with self._lock:
            self.dearest[model] = Amounts._make(map(max, charge, self.dearest.get(model, charge)))
