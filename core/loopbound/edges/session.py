"""Open and close a run around a block of code."""

from collections.abc import Iterable
from typing import Any

from loopbound.edges.install import install
from loopbound.edges.run import Run
from loopbound.runtime.effects import Steps, adrive, drive
from loopbound.runtime.ending import close_run
from loopbound.runtime.interrupt import Cancellable, listen, unlisten
from loopbound.runtime.opening import new_run, open_run
from loopbound.runtime.refusal import Refused, insist
from loopbound.runtime.scope import SCOPE, Scope, Within
from loopbound.values.caps import Cap
from loopbound.values.decision import Decision, as_decision
from loopbound.values.outcome import BudgetExceeded
from loopbound.values.terms import Terms

GRACE = 0.2
"""How long async code has to end by itself after its calls are interrupted, before its task is cancelled."""


class Session:
    """What `budget.start()` returns: a context manager, sync or async, for one run."""

    _scope: Scope
    _run: Run

    def __init__(
        self,
        terms: Terms,
        *,
        tenant: str | None = None,
        caps: Iterable[Cap] = (),
        run_id: str | None = None,
        task: str | None = None,
        decision: Decision | bool | None = None,
    ) -> None:
        if decision is not None and run_id is None:
            raise ValueError("decision= answers a paused run, so it needs that run's run_id=.")
        self._terms, self._decision = terms, None if decision is None else as_decision(decision)
        self._options: dict[str, Any] = {"tenant": tenant, "caps": caps, "run_id": run_id, "task": task}

    def _open(self, outer: Scope | None) -> Steps[Run]:
        if hasattr(self, "_run"):
            raise RuntimeError("This run has been started already. Call budget.start() again for another.")
        install()
        live = new_run(self._terms, outer and outer.run, **self._options)
        self._run = live.public = Run(live)
        self._scope = outer._replace(run=live, ticket=None) if outer else Scope(live)
        yield from open_run(live, self._decision)
        return self._run

    def _close(self, error: BaseException | None, *, paused: bool = False) -> Steps[None]:
        """Returns if `error`, or the lack of one, should stand. Raises what the caller gets in its place."""
        live = self._run._live
        onward = yield from close_run(live, self._run.value, error, paused=paused)
        if onward is not None:
            if onward is not error:
                raise onward
        elif latch := live.stopped():
            if latch.run is not live:  # a loop that starts run after run must end too
                insist(latch)
            raise BudgetExceeded(self._run.outcome) from None

    def __enter__(self) -> Run:
        run = drive(self._open(SCOPE.get()))
        self._within = Within(self._scope)
        self._within.__enter__()
        return run

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._within.__exit__()
        drive(self._close(error))

    async def __aenter__(self) -> Run:
        run = await adrive(self._open(SCOPE.get()))
        self._within, self._block = Within(self._scope), Cancellable(run._live, GRACE)
        self._within.__enter__()
        self._block.__enter__()
        listen(run._live, self._block.interrupt)
        return run

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: object
    ) -> None:
        self._within.__exit__()
        unlisten(self._run._live, self._block.interrupt)
        try:
            self._block.__exit__(kind)
        except Refused as refusal:
            error = refusal
        await adrive(self._close(error))
