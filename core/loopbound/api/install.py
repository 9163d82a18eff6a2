"""The patches that the core itself needs, and what a run is told of a hook that is missing."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Any

from loopbound import carrying
from loopbound.carrying.processes import starting
from loopbound.patching import crewai
from loopbound.patching.optional import OptionalPatch, when_imported
from loopbound.patching.registry import HookMissing, once, patch
from loopbound.state import events
from loopbound.state.run import RunState
from loopbound.state.scope import call_within, current
from loopbound.transports import strict

_said_aloud: set[str] = set()
_optional: list[OptionalPatch] = []


def install() -> Iterable[OptionalPatch]:
    """Returns the groups of patches that a run can do without."""
    once(_install)
    return _optional


def _install() -> None:
    from loopbound.api import subprocesses
    from loopbound.transports import clients, httpx  # here, to keep `import loopbound` quick

    _optional[:] = *httpx.OPTIONAL, *clients.OPTIONAL, crewai.patches
    httpx.install()
    clients.install()
    subprocesses.install()
    carrying.install()
    starting.install(install_in_child=install)
    when_imported(crewai.MODULE, crewai.patches)


def follow_into_other_loops() -> None:
    """Only a block in a generator needs this, since a step of one can begin in a context without its run."""
    patch(asyncio, "run_coroutine_threadsafe", _with_the_run_in_context)


def _with_the_run_in_context(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return call_within(current(), original, *args, **kwargs)


def warn_of_missing(run: RunState, hooks: Iterable[OptionalPatch]) -> None:
    """Each outcome has the warning, and Python's own is given once. Raises if a set bound needs the hook."""
    for hook in hooks:
        if not (text := hook.missing):
            continue
        for field in hook.needed_by:
            if any(field in each.budget.model_fields_set and _is_a_limit(each, field) for each in run.chain):
                raise HookMissing(f"Budget({field}=...) cannot be kept. {text}")
        is_news = text not in _said_aloud
        _said_aloud.add(text)
        events.warn(run, f"hook:{text}", text, hard=hook.hard, aloud=is_news)


def _is_a_limit(run: RunState, field: str) -> bool:
    return getattr(run.budget, field) not in (None, {})


def set_strict(on: bool = True) -> None:
    """Refuse every model request that this process makes outside a run, or to an API that has no dialect.

    Args:
        on: False switches it off again.
    """
    install()
    strict.on = on
