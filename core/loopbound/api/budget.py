"""The budget, and the ways to run under it."""

import inspect
import sys
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Generator, Iterable
from os import PathLike
from typing import Any, Self, TypedDict, TypeVar, Unpack

from pydantic.functional_validators import ModelWrapValidatorHandler, model_validator

from loopbound.api.block import RunBlock
from loopbound.api.decorator import F, decorated
from loopbound.api.runner import Runner
from loopbound.features.escalation import AnswerInStore
from loopbound.values.budget_fields import BudgetFields
from loopbound.values.caps import Cap, Rate
from loopbound.values.decision import Decision
from loopbound.values.outcome import ApprovalRequest, BudgetExceeded, Outcome, Status
from loopbound.values.passwords import hiding_passwords

T = TypeVar("T")
_STREAM_ADVICE = "Pass what a generator function returns: to stream if it is sync, to astream if async."


class RunOptions(TypedDict, total=False):
    """The keyword arguments that `run`, `arun`, `start`, `stream` and `astream` take for one run."""

    tenant: str | None
    """Whose run it is, for `tenant_usd` and for reports."""
    caps: Iterable[Cap | Rate]
    """Each `Cap` and `Rate` that the run shares with others."""
    run_id: str | None
    """Your own id for the run. That of a paused, crashed or failed run resumes it."""
    task: str | None
    """A label for reports. Its first 200 characters are stored."""
    decision: Decision | bool | None
    """The answer to the question that paused the run. It needs `run_id`."""


class Budget(BudgetFields):
    """Limits for a run. It is frozen and safe to share: each run has its own counters.

    A bound that is set is hard, None lifts it, and one left at its default is a backstop. The *totals* are
    `usd`, `model_calls`, `seconds` and the tokens of a run. Most people need four arguments:

    - `usd`: the most dollars that a run may spend.
    - `model_calls`: the most requests to a model, retries included.
    - `seconds`: the deadline.
    - `on_limit`: what happens at a bound: "stop", "wrap_up", "escalate", "fail", "warn" or "refuse".

    The others, by subject:

    - Tokens: `tokens`, `input_tokens`, `output_tokens`, `context_tokens`, `reply_tokens`.
    - Tools and loops: `tool_calls`, `tools`, `repeats`.
    - Limits that runs share: `tenant_usd`, `tenant_period`, `reserve_usd`, `rates`.
    - Finishing in time: `tell_model`, `cheaper_models`.
    - Approvals and checks: `approver`, `checkpoint_every`, `verifier`, `verify_at`.
    - Records and alerts: `name`, `store`, `record_arguments`, `on_event`, `alert_at`.
    - Prices and holds: `prices`, `holds`, `token_counter`.
    """

    @model_validator(mode="wrap")
    @classmethod
    def _hide_passwords(cls, fields: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        return hiding_passwords(lambda: validate(fields))

    def __call__(self, fn: F) -> F:
        """As `@budget`: each call of `fn` is a run, which gives its value or raises `BudgetExceeded`.

        Args:
            fn: A function or a generator function, sync or async. Put `@budget` below any other decorator.
        """
        return decorated(self, fn)

    def start(self, **options: Unpack[RunOptions]) -> RunBlock:
        """A run for a `with` or `async with` block. A stop leaves the block as `BudgetExceeded`.

        Args:
            **options: `tenant`, `caps`, `run_id`, `task` and `decision`, as for `run`.
        """
        return RunBlock(Runner(self, **options), sys._getframe(1))

    def run(self, fn: Callable[[], Any], **options: Unpack[RunOptions]) -> Outcome:
        """Call `fn` under this budget. A stop is returned; `fn`'s own exceptions pass through.

        Args:
            fn: The work. What it returns is `outcome.value`.
            **options: `tenant` says whose run it is, and `caps` lists each `Cap` and `Rate` that it shares.
                `task` labels it in reports. `run_id` is your own id, which resumes a paused, crashed or
                failed run, and `decision` answers the question that paused it.
        """
        lifetime = Runner(self, **options)
        try:
            lifetime.call(lambda: None if lifetime.run.stop else _refuse_awaitable(fn()))
        except BudgetExceeded as stop:
            if not _is_returned(stop, lifetime):
                raise
        return lifetime.run.outcome

    async def arun(self, fn: Callable[[], Awaitable[Any]], **options: Unpack[RunOptions]) -> Outcome:
        """Like `run`, for an async function.

        Args:
            fn: The work. The deadline cancels it.
            **options: As for `run`.
        """
        lifetime = Runner(self, **options)

        async def work() -> Any:
            return None if lifetime.run.stop else await fn()

        try:
            await lifetime.acall(work)
        except BudgetExceeded as stop:
            if not _is_returned(stop, lifetime):
                raise
        return lifetime.run.outcome

    def stream(self, iterable: Iterable[T], **options: Unpack[RunOptions]) -> Generator[T, None, None]:
        """The items of `iterable`, with each step taken in one run. A stop is raised from the stream.

        Args:
            iterable: Work that has not begun, such as what a generator function returns. The reader's own
                code is outside the run, and a reader who leaves cancels it.
            **options: As for `run`.
        """
        if not isinstance(iterable, Iterable):
            raise TypeError(
                f"budget.stream takes an iterable, not {type(iterable).__name__}. {_STREAM_ADVICE}"
            )
        _refuse_open_reply(iterable)
        return Runner(self, **options).stream(iterable)

    def astream(
        self, async_iterable: AsyncIterable[T], **options: Unpack[RunOptions]
    ) -> AsyncGenerator[T, None]:
        """Like `stream`, for an async iterable. The deadline cancels a step, and never the reader.

        Args:
            async_iterable: Work that has not begun, such as what an async generator function returns.
            **options: As for `run`.
        """
        if not isinstance(async_iterable, AsyncIterable):
            kind = type(async_iterable).__name__
            raise TypeError(f"budget.astream takes an async iterable, not {kind}. {_STREAM_ADVICE}")
        _refuse_open_reply(async_iterable)
        return Runner(self, **options).astream(async_iterable)

    @classmethod
    def from_file(cls, path: str | PathLike[str], name: str | None = None) -> Self:
        """Read a budget from TOML: the top level, or the named budget that inherits from it.

        Args:
            path: The TOML file.
            name: One of the file's named budgets, or None for the top level.
        """
        from loopbound.api.files import load_budget

        return load_budget(cls, path, name)


def wait_for_answer(timeout: float | None = None) -> Callable[[ApprovalRequest], None]:
    """An approver that waits for `store.answer` or `loopbound approve`. After `timeout` the run pauses.

    Args:
        timeout: The seconds to wait, or None for no limit.
    """
    if timeout is not None and not timeout >= 0:
        raise ValueError(f"timeout must be a number of seconds, not {timeout!r}.")
    return AnswerInStore(timeout)


def _is_returned(stop: BudgetExceeded, lifetime: Runner) -> bool:
    return stop.outcome is lifetime._scope.run.outcome and stop.outcome.status is not Status.FAILED


def _refuse_open_reply(items: object) -> None:
    if hasattr(getattr(items, "response", None), "status_code"):
        raise TypeError(
            "This stream's request has been sent already, so the budget could not bound it. "
            "Make the request inside a generator function, and pass what that returns."
        )


def _refuse_awaitable(value: Any) -> Any:
    if inspect.iscoroutine(value):
        value.close()
        raise TypeError("budget.run takes a sync function. Use `await budget.arun(fn)` for an async one.")
    return value
