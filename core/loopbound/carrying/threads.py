"""A thread is in the run that started it."""

import threading
from collections.abc import Callable
from contextlib import suppress
from types import MethodType
from typing import Any

from loopbound.patching.registry import patch
from loopbound.state.lineage import LINEAGE, Lineage, own_lineage
from loopbound.state.refusal import Halt
from loopbound.state.scope import SCOPE, to_carry


def install() -> None:
    patch(threading.Thread, "start", _start)


def _start(original: Callable[..., Any], thread: threading.Thread) -> Any:
    scope, lineage, work = to_carry(), Lineage(own_lineage()), thread.run

    def run(self: threading.Thread) -> None:
        vars(self).pop("run", None)  # or the thread would refer to itself
        LINEAGE.set(lineage.here())
        SCOPE.set(scope)
        with suppress(Halt):  # the run has recorded its stop
            work()

    # A method, since Sentry's patch unbinds whatever it finds here and passes it the thread.
    vars(thread)["run"] = MethodType(run, thread)
    return original(thread)
