"""Keep the run of a `with budget.start()` block inside a generator.

There a context variable goes wrong in two ways:

- A server may take each step in a fresh context, which has lost the scope. So the block is also noted under
  its generator's frame, and `current` looks for that frame on the stack. The scope that it finds is *lent*
  to the context, so that the tasks and threads which the step starts have it too.
- A generator that yields leaves its scope in its reader's context, where it is *left over*. `current` takes a
  lent scope back, and removes the scope of a block that has ended since.
"""

import contextlib
import inspect
import sys
from contextvars import ContextVar, Token
from threading import get_ident
from types import FrameType

from loopbound.state.scope_variable import SCOPE, Scope, call_within
from loopbound.state.threads import running_loop

_GENERATOR = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR

in_generators: dict[int, Scope] = {}
"""The innermost open block of each generator that has one, by the id of the generator's frame."""
CHOSEN: ContextVar[tuple[Scope | None, int] | None] = ContextVar("loopbound_chosen", default=None)
"""A scope that `Within` set inside such a block, with the frame's id. It wins over the block's scope."""
_LENT: ContextVar[tuple[Scope, Token[Scope | None]] | None] = ContextVar("loopbound_lent", default=None)
"""The scope that is lent to this context, and the token that takes it out again."""


def _lend(scope: Scope) -> None:
    """Put a generator's scope in the context, for the tasks and threads that this step starts."""
    lent = Scope(*scope)  # a copy, which can be told from the same scope set on purpose
    _LENT.set((lent, SCOPE.set(lent)))


def take_back(scope: Scope | None) -> bool:
    """If `scope` is lent to this context, take it out, so that the generator's reader is not in the run."""
    if not ((lent := _LENT.get()) and lent[0] is scope):
        return False
    try:
        SCOPE.reset(lent[1])
    except (ValueError, RuntimeError):  # this is a task that the step started, which keeps it
        return False
    _LENT.set(None)
    return True


def from_the_stack(scope: Scope | None) -> Scope | None:
    """The scope of the generator that is running, unless `scope`, the context's, is more specific."""
    frame = nearest_frame()
    if frame is None or (found := in_generators.get(id(frame))) is None:
        # Under `asyncio.to_thread`, a context that was copied without the run hides the scope which
        # `call_within` set on the pool's thread. That scope is still the frame's argument.
        return scope or (frame and frame.f_locals["scope"])
    if (scope and _is_inside(scope, found)) or CHOSEN.get() == (scope, id(frame)):
        return scope
    _lend(found)
    if found.block:
        found.block.note_lost_context()
    return found


def nearest_frame() -> FrameType | None:
    """The innermost frame that is a generator's with an open block, or that of `call_within`."""
    frame: FrameType | None = sys._getframe(2)
    while frame and id(frame) not in in_generators and frame.f_code is not call_within.__code__:
        frame = frame.f_back
    return frame


def _is_inside(scope: Scope, running: Scope) -> bool:
    return running.run in scope.run.chain and not is_left_over(scope, running.block)


def is_left_over(scope: Scope | None, block: "Block | None") -> bool:
    """Whether a generator other than that of `block` left `scope` in the context when it yielded."""
    return bool(scope and scope.block is not block and scope.block and scope.block.in_generator)


class Block:
    """A `with` block that keeps a run current, wherever the block is resumed or left."""

    may_have_missed_tasks = False
    """An async generator's step began without the run, so a task that it started may have none."""

    def __init__(self, frame: FrameType | None) -> None:
        """`frame` is the `owner_of` the block."""
        self.in_generator = bool(frame and frame.f_code.co_flags & _GENERATOR)
        self.may_be_left_over = self.in_generator
        """Code outside the block may find its scope in the context, so `current` has to check."""
        # The frame is kept, or another could get its id if the generator ends before the block does.
        self._frame, self._frame_id = frame if self.in_generator else None, id(frame)
        self._token: Token[Scope | None] | None = None
        self._is_over = False

    def enter(self, scope: Scope) -> None:
        take_back(SCOPE.get())
        self._outer, self._outer_in_frame = SCOPE.get(), in_generators.get(self._frame_id)
        self._token = SCOPE.set(scope)
        self._loops_thread = running_loop() and get_ident()
        if self.in_generator:
            in_generators[self._frame_id] = scope

    def note_lost_context(self) -> None:
        if (frame := self._frame) and frame.f_code.co_flags & inspect.CO_ASYNC_GENERATOR:
            self.may_have_missed_tasks = True

    def is_open_in_generator(self) -> bool:
        return self.in_generator and not self._is_over

    def leave(self) -> bool:
        """Returns whether the block is left in the context in which it was entered."""
        if self._outer_in_frame:
            in_generators[self._frame_id] = self._outer_in_frame
        elif self.in_generator:
            in_generators.pop(self._frame_id, None)
        take_back(SCOPE.get())
        self._is_over = self.may_be_left_over = True
        self._frame, found = None, SCOPE.get()
        is_current = bool(found and found.block is self) or (
            is_left_over(found, self) and not self.in_generator
        )
        same_context = self.leave_context()
        if same_context and not is_current:
            # A block that was entered later is still open. Keep its scope, until that block has ended too.
            self._token = SCOPE.set(found)
        elif is_current and not same_context:
            SCOPE.set(self._outer)
        return same_context

    def leave_context(self) -> bool:
        """If the block is over and this is the context that entered it, go back to the scope before it."""
        if self._is_over and self.in_generator and self._loops_thread == get_ident() and not running_loop():
            # This is no work of the block's. The scope was copied out of it, as pytest does from a fixture.
            SCOPE.set(self._outer)
            return True
        if not (self._is_over and (token := self._token)):
            return False
        try:
            SCOPE.reset(token)
        except (ValueError, RuntimeError):  # another context, or done already
            return False
        self._token = None
        return True


def owner_of(frame: FrameType | None) -> FrameType | None:
    """The frame whose `with` statement is entering a block, given the caller of its `__enter__`."""
    while frame and _only_hands_on(frame):
        frame = frame.f_back
    return frame


def _only_hands_on(frame: FrameType) -> bool:
    """Whether a frame is contextlib's, or that of a context manager which wraps the block."""
    if frame.f_code.co_name in ("__enter__", "__aenter__"):
        return True
    if frame.f_code.co_flags & _GENERATOR and frame.f_back:
        frame = frame.f_back
    return frame.f_globals is vars(contextlib)
