"""An optional feature. `lifecycle/plugins.py` lists them, and gives each run those that it wants."""

from typing import Any, ClassVar

from loopbound.calls.hooks import Hooks, Work
from loopbound.calls.model_call import ModelCall
from loopbound.calls.tool_call import ToolCall
from loopbound.state.run import RunState


class Plugin:
    """It is made for one run, keeps that run's state, and sees the calls of the runs inside it too."""

    replaces_outer: ClassVar[bool] = False
    """Where nested runs each want it, only the innermost one sees a call."""

    def __init__(self, run: RunState) -> None:
        self.run = run

    @staticmethod
    def is_wanted(run: RunState) -> bool:
        return True

    def for_model(self, call: ModelCall) -> Hooks[Any] | None:
        return None

    def for_tool(self, call: ToolCall) -> Hooks[Any] | None:
        return None

    def on_start(self) -> Work:
        """Its run has opened. This is skipped for a run that starts only with its first call."""
        return None

    def on_end(self) -> None:
        """Its run is about to get its outcome."""

    def save(self) -> str | None:
        """What a resumed run needs, as a JSON object with keys of its own. Called with the tree's lock."""
        return None

    def load(self, saved: dict[str, Any]) -> None:
        """Carry on from what all the plug-ins of an earlier life saved."""
