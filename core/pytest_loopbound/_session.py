"""Bound a pytest session. Each of its processes is one run, and they share a cap in a temporary store."""

from collections.abc import Generator
from contextlib import ExitStack, suppress
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import pytest
from pydantic import ValidationError

from loopbound import Budget, BudgetExceeded, Cap
from loopbound.api.runner import Runner
from loopbound.state.scope import current

_TESTS_SHOWN = 10
_OUTSIDE = "(outside any test)"


class Spend(NamedTuple):
    usd: Decimal = Decimal(0)
    model_calls: int = 0

    def plus(self, other: "Spend") -> "Spend":
        return Spend(self.usd + other.usd, self.model_calls + other.model_calls)

    def __str__(self) -> str:
        return f"{f'${self.usd:,.4f}':>10} {self.model_calls:>6,} calls"


class BoundedSession:
    """Under xdist each process has one. The workers hand their figures to the controller as they end."""

    def __init__(self, config: pytest.Config, usd: str | None, model_calls: int | None) -> None:
        try:
            self._cap = Cap("pytest", usd=usd, model_calls=model_calls, period=None)
        except ValidationError as error:
            fault = error.errors()[0]
            option = f"--loopbound-{fault['loc'][0]}".replace("_", "-")
            raise pytest.UsageError(f"{option}: {fault['msg']}") from None
        self._stack = ExitStack()
        config.add_cleanup(self._stack.close)
        self._store: str = getattr(config, "workerinput", {}).get("loopbound_store") or self._new_store()
        self._by_test: dict[str, Spend] = {}
        self._counted, self._stop = Spend(), ""

    def _new_store(self) -> str:
        folder = self._stack.enter_context(
            TemporaryDirectory(prefix="loopbound-", ignore_cleanup_errors=True)
        )
        return f"sqlite:///{Path(folder, 'ledger.db')}"

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        budget = Budget(
            model_calls=None, tokens=None, usd=None, seconds=None, repeats=None, store=self._store
        )
        self._runner = Runner(budget, caps=[self._cap]).open()
        self._runner.run.partial = None  # or it would keep the session's replies
        self._stack.callback(self._close)
        self._stack.enter_context(self._runner.active())
        if scope := current():
            scope.run.bounds.is_transparent = True

    def _close(self) -> None:
        with suppress(BudgetExceeded):
            self._runner.close()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self._charge(_OUTSIDE)
        try:
            return (yield)
        finally:
            self._charge(item.nodeid)
            if self._stop:
                item.session.shouldfail = "loopbound stopped the session"

    def _charge(self, test: str) -> None:
        """Put what has been spent since the last look down to `test`."""
        run = self._runner.run
        usage, before = run.usage, self._counted
        self._counted = Spend(usage.usd, usage.model_calls)
        self._add(test, Spend(usage.usd - before.usd, usage.model_calls - before.model_calls))
        self._stop = self._stop or (run.stop.detail if run.stop else "")

    def _add(self, test: str, spend: Spend) -> None:
        if any(spend):
            self._by_test[test] = self._by_test.get(test, Spend()).plus(spend)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._charge(_OUTSIDE)
        if (output := getattr(session.config, "workeroutput", None)) is not None:
            rows = [(test, str(usd), calls) for test, (usd, calls) in self._by_test.items()]
            output["loopbound"] = self._stop, rows
        if self._stop and session.exitstatus == pytest.ExitCode.OK:  # the refusal was swallowed
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["loopbound_store"] = self._store

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        """xdist may call this twice for one worker. One that crashed has no output."""
        stop, rows = getattr(node, "workeroutput", {}).pop("loopbound", ("", []))
        self._stop = self._stop or stop
        for test, usd, calls in rows:
            self._add(test, Spend(Decimal(usd), calls))

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.section("loopbound: the dearest tests")
        total = Spend()
        for place, (test, spend) in enumerate(
            sorted(self._by_test.items(), key=lambda row: row[1], reverse=True)
        ):
            total = total.plus(spend)
            if place < _TESTS_SHOWN:
                terminalreporter.line(f"{spend}  {test}")
        terminalreporter.line(f"{total}  in all", bold=True)
        if self._stop:
            terminalreporter.line(self._stop, red=True)
