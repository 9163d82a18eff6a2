"""Admission of a tool call, and what its result means."""

import json
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

from loopbound.calls import accounts, tool_errors
from loopbound.calls.actions import fail_closed, stop_or_warn, warn_instead
from loopbound.calls.call import Call
from loopbound.calls.sizing.reserve import Need, Reserved, reserve
from loopbound.features.circuit import CircuitPass
from loopbound.features.escalation import grant
from loopbound.features.loops.repeats import Detector, Loop
from loopbound.features.loops.watch import observe
from loopbound.features.verify import verify
from loopbound.features.wrap_up import last_call
from loopbound.state.breach import Breach
from loopbound.state.effects import Routine
from loopbound.state.refusal import Refused, is_refusal
from loopbound.state.run import RunState
from loopbound.state.scope import Scope
from loopbound.stores.ledger import CallRecord
from loopbound.values.amounts import Amounts, to_units
from loopbound.values.fingerprints import fingerprint
from loopbound.values.outcome import Stop
from loopbound.values.text import in_full
from loopbound.values.urls import copy_without_keys, without_keys

_MAX_ARGUMENTS = 10_000
_MODEL_BOUNDS = ("model_calls", "input_tokens", "output_tokens", "tokens")
"""Tools may still run while a wrap-up is due for one of these."""


class ToolCall(Call):
    def __init__(
        self, scope: Scope, name: str, arguments: object, is_error: Callable[[Any], bool] | None = None
    ) -> None:
        super().__init__(scope, "tool", name)
        self.arguments = arguments
        self._rules = [(run, run.bounds.tool_rule(name)) for run in self.run.chain]
        rules = [rule for _, rule in self._rules]
        self.inline = any(rule.inline for rule in rules)
        self.is_error = is_error or next(
            (rule.is_error for rule in rules if rule.is_error), tool_errors.is_error
        )
        price = next((rule.usd for rule in rules if rule.usd is not None), None)
        self._cost = Amounts(tool_calls=1, usd=to_units(price) if price else 0)
        self._circuit = next((CircuitPass(run, r.breaker, name) for run, r in self._rules if r.breaker), None)
        self._approved = False
        self._watchers: set[Detector] = set()
        self.skipped: dict[str, Any] | None = None
        """Set when the run goes on without the tool: what to tell the model in place of a result."""
        self.approved_by_framework = False
        """A person has approved this very call through the framework."""
        self.failed = False
        self.wrapped = False
        """A `bounded_tool` inside this call has taken it as its own."""
        self.asked_for = self.plan.traffic.take_asked_tool_call()

    @cached_property
    def _fingerprint(self) -> str:
        return fingerprint(self.name, self.arguments)

    def subject(self) -> tuple[str, object]:
        return self.name, self.arguments

    def attempt(self) -> Routine[Breach | bool]:
        for run in self.run.chain:
            if run.wrap_up.due and run.wrap_up.due.bound not in _MODEL_BOUNDS:
                raise Refused(last_call.pending(run))
        if breach := (yield from observe(self.run, self._show)) or self.soft_breach(self._cost):
            return breach
        drawn_on = self.plan.totals + accounts.tool_caps(self.run, self.name)
        reserved = yield from reserve(self, drawn_on, Need(lambda _: self._cost))
        if not isinstance(reserved, Reserved):
            return reserved or False
        breach = yield from self._check_approval()
        if not (breach or self.skipped):
            breach = yield from self._check_breaker()
        if breach or self.skipped:
            yield from self.hold.settle(None)
        if self.skipped:
            self.failed = True
            yield from self._show_result(self.skipped["error"])
        self.hold.idle_since = time.monotonic()
        return breach or True

    def _show(self, detector: Detector, state: object) -> Loop | None:
        if detector in self._watchers:
            return None
        if not (loop := detector.before_tool(self.name, self.arguments, state)):
            self._watchers.add(detector)
        return loop

    def _show_result(self, result: object) -> Routine[None]:
        def show(detector: Detector, state: object) -> None:
            if detector in self._watchers:
                self._watchers.remove(detector)
                detector.after_tool(self.name, self.arguments, result, self.failed, state)

        yield from observe(self.run, show)

    def settle(self, step: CallRecord | None, likely: Amounts | None = None) -> Routine[None]:
        yield from super().settle(step, likely)
        if self._watchers:  # it was refused or cut off: show a result that repeats no other
            with suppress(Exception):
                yield from self._show_result(uuid.uuid4().hex)

    def _check_approval(self) -> Routine[Breach | None]:
        run = next((run for run, rule in self._rules if rule.approve), None)
        if not run or self._approved:
            return None
        stop = Stop(bound="approval", detail=f'Tool "{self.name}" needs a person\'s approval.')
        if run.bounds.action("approval") == "warn":
            warn_instead(run, stop)
            return None
        key = f"approve:{self._fingerprint}"
        self._approved = yield from self._use_go_ahead(run, key)
        # A stored answer is used up all the same, so that it cannot serve a later call.
        if self.approved_by_framework:
            self._approved, self.skipped = True, None
        return None if self._approved else Breach(run, stop, key)

    def _check_breaker(self) -> Routine[Breach | None]:
        if not self._circuit or not (stop := (yield from self._circuit.enter())):
            return None
        run, key = self._circuit.run, self._circuit.key
        if run.bounds.action("breaker") != "warn":
            return None if (yield from self._use_go_ahead(run, key)) else Breach(run, stop, key)
        warn_instead(run, stop)
        if run.bounds.is_chosen("breaker"):
            self.skipped = explain(self.name, stop)
        return None

    def _use_go_ahead(self, run: RunState, key: str) -> Routine[bool]:
        """Whether a person has answered for this call. Each answer serves one call."""
        with self.run.tree.lock:
            denial = run.messages.take_denial(key)
            given = denial is None and run.bounds.use_grant(key)
        if denial is not None:
            self.skipped = {"error": "tool call denied", "tool": self.name, "detail": denial}
            return True
        if given:
            yield from grant(run, {key: -1})
        return given

    def paused(self) -> Routine[None]:
        """The framework paused inside the tool and will call it again, so this call does not count."""
        with self.run.tree.lock:
            while self._watchers:
                self._watchers.pop().not_run(self.name, self.arguments)
        yield from self.settle(None)
        if self._circuit:
            yield from self._circuit.leave(None)

    def finish(self, result: object = None, error: BaseException | None = None) -> Routine[None]:
        if not self.hold.is_open:
            return
        # A stop or a cancellation that passed through the tool says nothing about the tool.
        is_its_own = error is None or (isinstance(error, Exception) and not is_refusal(error))
        self.failed = error is not None
        try:
            if is_its_own:
                yield from self._take_in(result, error)
        except Exception as fault:
            fail_closed(self.run, f'the result of tool "{self.name}" could not be checked', fault)
        finally:
            yield from self.settle(self._step(error))
        if self._circuit:
            yield from self._circuit.leave(self.failed if is_its_own else None)
        for run in self.run.chain if error is None else ():
            wanted = "tool" in run.budget.verify_at and not (self.scope.verifying or run.stopping.reason)
            if wanted and (stop := (yield from verify(run, result, f'the result of tool "{self.name}"'))):
                stop_or_warn(run, stop)

    def _take_in(self, result: object, error: BaseException | None) -> Routine[None]:
        if error is None:
            try:
                self.failed = bool(self.is_error(result))
            finally:
                self.record(tool=self.name, result=copy_without_keys(result) if self.failed else result)
        else:
            result = in_full(error)  # errors that differ only in a URL's query are not the same error
            self.record(tool=self.name, error=without_keys(result))
        yield from self._show_result(result)

    def _step(self, error: BaseException | None) -> CallRecord:
        arguments = None
        if any(run.budget.record_arguments for run in self.run.chain):
            arguments = _shown(self.arguments)[:_MAX_ARGUMENTS]
        what = type(error).__name__ if error else "error result" if self.failed else None
        return CallRecord(
            self._cost, time.monotonic() - self.began, False, what, self._fingerprint, arguments
        )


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
