"""How far a run is on its way to a last request, in which the model gives its best answer."""

from loopbound.state.tree import Tree
from loopbound.values.outcome import Stop

_MOST_PASSES = 2


class WrapUp:
    def __init__(self, tree: Tree) -> None:
        self._lock = tree.lock
        self.due: Stop | None = None
        """The stop that a wrap-up is due for."""
        self.begun = False
        """A request has been made the run's last."""
        self.answer: str | None = None
        self.has_agent = False
        """The run has made a model call that was not inside a tool."""
        self._offered_tools = False
        self._passes = 0

    def make_due(self, stop: Stop) -> None:
        with self._lock:
            self.due = self.due or stop

    def note_agent_call(self, *, offers_tools: bool) -> None:
        self.has_agent = True
        self._offered_tools |= offers_tools

    def let_pass(self) -> bool:
        """Whether a request without tools may go by. If the agent has tools, it is not the agent's."""
        with self._lock:
            self._passes += 1
            return self._offered_tools and self._passes <= _MOST_PASSES

    def begin(self) -> None:
        self.begun = True

    def keep_answer(self, text: str | None) -> None:
        self.answer = text
