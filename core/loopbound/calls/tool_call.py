"""One call to a tool: its hold, and what its result means."""

import json
import time
from collections.abc import Callable
from typing import Any, Literal

from loopbound.calls.actions import fail_closed
from loopbound.calls.call import Call
from loopbound.calls.sizing.room import Need
from loopbound.calls.take_hold import take_hold
from loopbound.state.accounts import tool_caps
from loopbound.state.effects import Routine
from loopbound.state.refusal import is_refusal
from loopbound.state.scope import Scope
from loopbound.stores.ledger import CallRecord
from loopbound.values import tool_errors
from loopbound.values.amounts import Amounts, to_units
from loopbound.values.fingerprints import PROCESS_KEY, fingerprint
from loopbound.values.outcome import Stop
from loopbound.values.text import in_full
from loopbound.values.urls import copy_without_keys, without_keys

_MAX_ARGUMENTS = 10_000

Ending = Literal["returned", "raised", "skipped", "paused", "cut off"]
"""A call is *skipped* if the run goes on without it, and *cut off* by a stop or a cancellation."""


class ToolCall(Call):
    ending: Ending | None = None
    result: object = None
    """What it returned, its error in words, or what the model is told if it was skipped."""
    failed = False
    skipped: dict[str, Any] | None = None
    """A plug-in sets this for the run to go on without the tool: what to tell the model instead."""
    approved_by_framework = False
    """A person has approved this very call through the framework."""
    wrapped = False
    """A `bounded_tool` inside this call has taken it as its own."""

    def __init__(
        self, scope: Scope, name: str, arguments: object, is_error: Callable[[Any], bool] | None = None
    ) -> None:
        super().__init__(scope, "tool", name)
        self.arguments = arguments
        self.rules = [run.bounds.tool_rule(name) for run in self.run.chain]
        """The rule of each run above it, innermost first."""
        self.error_tests = [tool_errors.is_error, is_error, *(rule.is_error for rule in self.rules)]
        price = next((rule.usd for rule in self.rules if rule.usd is not None), None)
        self._cost = Amounts(tool_calls=1, usd=to_units(price) if price else 0)
        self.asked_for = self.run.tree.in_flight.take_asked_tool_call()
        self.hooks = [hooks for each in self.run.plugins if (hooks := each.for_tool(self))]

    def take_hold(self) -> Routine[None]:
        if not self.skipped:
            self.accounts = [*self.accounts, *tool_caps(self.run, self.name)]
            yield from take_hold(self, Need(lambda _: self._cost))
            self.hold.idle_since = time.monotonic()

    def skip(self) -> Routine[None]:
        assert self.skipped
        self.ending, self.result, self.failed = "skipped", self.skipped["error"], True
        return self.settle(None)

    def pause(self) -> Routine[None]:
        """The framework paused inside the tool and will call it again, so this call does not count."""
        self.ending = "paused"
        return self.settle(None)

    def finish(self, result: object = None, error: BaseException | None = None) -> Routine[None]:
        if not self.hold.is_open:
            return
        self.failed = error is not None
        if error is None:
            self.ending, self.result = "returned", result
            try:
                self.failed = any(test(result) for test in self.error_tests if test)
            except Exception as fault:
                self._cannot_check(fault)
            self.note_work(tool=self.name, result=copy_without_keys(result) if self.failed else result)
        elif isinstance(error, Exception) and not is_refusal(error):
            text = in_full(error)  # errors that differ only in a URL's query are not the same error
            self.ending, self.result = "raised", text
            self.note_work(tool=self.name, error=without_keys(text))
        yield from self.settle(self._record(error))

    def settle(self, record: CallRecord | None, likely: Amounts | None = None) -> Routine[None]:
        self.ending = self.ending or "cut off"
        try:
            for each in self.hooks:
                yield from each.on_result() or ()
        except Exception as fault:
            self._cannot_check(fault)
        finally:
            yield from super().settle(record, likely)

    def _cannot_check(self, fault: Exception) -> None:
        fail_closed(self.run, f'the result of tool "{self.name}" could not be checked', fault)

    def _record(self, error: BaseException | None) -> CallRecord:
        arguments = None
        if any(run.budget.record_arguments for run in self.run.chain):
            arguments = _shown(self.arguments)[:_MAX_ARGUMENTS]
        what = type(error).__name__ if error else "error result" if self.failed else None
        same = fingerprint(self.name, self.arguments, key=self.run.stored_chain[-1].key or PROCESS_KEY)
        return CallRecord(self._cost, time.monotonic() - self.began, False, what, same, arguments)


def _shown(arguments: object) -> str:
    try:
        return (
            arguments
            if isinstance(arguments, str)
            else json.dumps(arguments, default=repr, ensure_ascii=False)
        )
    except (TypeError, ValueError, RecursionError):
        return f"<{type(arguments).__name__}>"


def explain(tool: str, stop: Stop) -> dict[str, Any]:
    """What a model is told in place of the result of a tool that was refused."""
    if stop.bound == "breaker":
        return {"error": "tool unavailable", "tool": tool, "detail": stop.detail}
    return {"error": "tool call stopped", "tool": tool, "detail": f"The run was stopped ({stop.bound})."}
