"""Admission of a tool call, and what its result means."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

from loopbound.rules import tool_errors
from loopbound.rules.fingerprints import fingerprint
from loopbound.rules.repeats import Detector, Loop
from loopbound.runtime import accounts, wrap_up
from loopbound.runtime.actions import broke, shadow, stop_or_warn
from loopbound.runtime.breach import Breach
from loopbound.runtime.call import Call
from loopbound.runtime.circuit import CircuitPass
from loopbound.runtime.effects import Steps
from loopbound.runtime.escalation import grant
from loopbound.runtime.live import Live
from loopbound.runtime.loops import observe
from loopbound.runtime.refusal import Refused, is_refusal
from loopbound.runtime.reserve import Need, Reserved, reserve
from loopbound.runtime.scope import Scope
from loopbound.runtime.verify import verify
from loopbound.stores.ledger import Step
from loopbound.values.amounts import Amounts, to_units
from loopbound.values.outcome import Stop

_MAX_ARGUMENTS = 10_000


class ToolCall(Call):
    kind = "tool"
    prepaid = True

    def __init__(
        self, scope: Scope, name: str, arguments: object, is_error: Callable[[Any], bool] | None = None
    ) -> None:
        super().__init__(scope, name)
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
        self.vouched = False
        """A person has approved this very call through the framework."""
        self.failed = False
        self.wrapped = False
        """A `bounded_tool` inside this call has taken it as its own."""
        with self.tree.lock:
            self.asked_for = self.tree.unanswered > 0
            self.tree.unanswered -= self.asked_for

    @cached_property
    def _fingerprint(self) -> str:
        return fingerprint(self.name, self.arguments)

    def subject(self) -> tuple[str, object]:
        return self.name, self.arguments

    def attempt(self) -> Steps[Breach | bool]:
        for run in self.run.chain:
            if run.closing and run.closing.bound not in (
                "model_calls",
                "input_tokens",
                "output_tokens",
                "tokens",
            ):
                raise Refused(wrap_up.pending(run))
        if breach := (yield from observe(self.run, self._show)):
            return self._final(breach)
        if breach := self.soft_breach(self._cost):
            return self._final(breach)
        draws = accounts.totals(self.run) + accounts.tool_caps(self.run, self.name)
        reserved = yield from reserve(self, draws, Need(lambda _: self._cost))
        if not isinstance(reserved, Reserved):
            return self._final(reserved) if reserved else False
        breach = yield from self._check_approval()
        if not (breach or self.skipped):
            breach = yield from self._check_breaker()
        if breach or self.skipped:
            yield from self.release()
        if self.skipped:
            self.failed = True
            yield from self._show_result(self.skipped["error"])
        self.idle_since = time.monotonic()
        return self._final(breach) if breach else True

    def _show(self, detector: Detector, state: object) -> Loop | None:
        if detector in self._watchers:
            return None
        if not (loop := detector.before_tool(self.name, self.arguments, state)):
            self._watchers.add(detector)
        return loop

    def _show_result(self, result: object) -> Steps[None]:
        def show(detector: Detector, state: object) -> None:
            if detector in self._watchers:
                self._watchers.remove(detector)
                detector.after_tool(self.name, self.arguments, result, self.failed, state)

        yield from observe(self.run, show)

    def settle(self, step: Step | None, likely: Amounts | None = None) -> Steps[None]:
        yield from super().settle(step, likely)
        if self._watchers:  # it was refused or cut off, which is a result like no other
            with suppress(Exception):
                yield from self._show_result(self.id)

    def _final(self, breach: Breach) -> Breach:
        """A tool cannot be the wrap-up, so it is refused and the next request is."""
        run = breach.run
        if run.bounds.action(breach.stop.bound) == "wrap_up":
            run.closing = run.closing or breach.stop
            raise Refused(run.latched or wrap_up.pending(run)._replace(stop=breach.stop))
        return breach

    def _check_approval(self) -> Steps[Breach | None]:
        run = next((run for run, rule in self._rules if rule.approve), None)
        if not run or self._approved:
            return None
        stop = Stop(bound="approval", detail=f'Tool "{self.name}" needs a person\'s approval.')
        if run.bounds.action("approval") == "warn":
            shadow(run, stop)
            return None
        key = f"approve:{self._fingerprint}"
        self._approved = yield from self._use_go_ahead(run, key)
        if self.vouched:  # a stored answer is used up all the same, so that it cannot serve a later call
            self._approved, self.skipped = True, None
        return None if self._approved else Breach(run, stop, key)

    def _check_breaker(self) -> Steps[Breach | None]:
        if not self._circuit or not (stop := (yield from self._circuit.enter())):
            return None
        run, key = self._circuit.run, self._circuit.key
        if run.bounds.action("breaker") != "warn":
            return None if (yield from self._use_go_ahead(run, key)) else Breach(run, stop, key)
        shadow(run, stop)
        if run.bounds.is_chosen("breaker"):
            self.skipped = explain(self.name, stop)
        return None

    def _use_go_ahead(self, run: Live, key: str) -> Steps[bool]:
        """Whether a person has answered for this call. Each answer serves one call."""
        with self.tree.lock:
            denial, given = run.denials.pop(key, None), run.bounds.grants.get(key, 0) > 0
            if given and denial is None:
                run.bounds.grants[key] -= 1
        if denial is not None:
            self.skipped = {"error": "tool call denied", "tool": self.name, "detail": denial}
            return True
        if given:
            yield from grant(run, {key: -1})
        return given

    def paused(self) -> Steps[None]:
        """The framework paused inside the tool and will call it again, so this call does not count."""
        with self.tree.lock:
            while self._watchers:
                self._watchers.pop().not_run(self.name, self.arguments)
        yield from self.settle(None)
        if self._circuit:
            yield from self._circuit.leave(None)

    def finish(self, result: object = None, error: BaseException | None = None) -> Steps[None]:
        if self not in self.tree.calls:
            return
        # A stop or a cancellation that passed through the tool says nothing about the tool.
        telling = error is None or (isinstance(error, Exception) and not is_refusal(error))
        self.failed = error is not None
        try:
            if telling:
                yield from self._take_in(result, error)
        except Exception as fault:
            broke(self.run, f'the result of tool "{self.name}" could not be checked', fault)
        finally:
            yield from self.settle(self._step(error))
        if self._circuit:
            yield from self._circuit.leave(self.failed if telling else None)
        for run in self.run.chain if error is None else ():
            wanted = "tool" in run.terms.verify_at and not (self.scope.verifying or run.latched)
            if wanted and (stop := (yield from verify(run, result, f'the result of tool "{self.name}"'))):
                stop_or_warn(run, stop)

    def _take_in(self, result: object, error: BaseException | None) -> Steps[None]:
        if error is None:
            self.keep(tool=self.name, result=result)
            self.failed = bool(self.is_error(result))
        else:
            result = f"{type(error).__name__}: {error}"
            self.keep(tool=self.name, error=result)
        yield from self._show_result(result)

    def _step(self, error: BaseException | None) -> Step:
        arguments = None
        if any(run.terms.record_arguments for run in self.run.chain):
            arguments = _shown(self.arguments)[:_MAX_ARGUMENTS]
        what = type(error).__name__ if error else "error result" if self.failed else None
        return Step(self._cost, time.monotonic() - self.began, False, what, self._fingerprint, arguments)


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
