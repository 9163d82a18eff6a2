"""The model calls of one tree of runs that are waiting or in flight."""

import threading


class CallInFlight:
    conversation = -1
    solo = True
    """No other call of its conversation overlapped it. Those that do are branches, and none is a repeat."""
    came_beside_others = False
    """Some other call of the tree was in flight when it began."""


class CallsInFlight:
    def __init__(self, lock: threading.RLock) -> None:
        self._lock = lock
        self._by_conversation: dict[int, set[CallInFlight]] = {}
        self._asked_tool_calls = 0  # those that a model asked for and that have not reached a governed tool
        self.count = 0

    def join(self, conversation: int) -> CallInFlight:
        call = CallInFlight()
        with self._lock:
            group = self._by_conversation.setdefault(conversation, set())
            if len(group) == 1:
                next(iter(group)).solo = False
            call.conversation, call.solo = conversation, not group
            call.came_beside_others = self.count > 0
            group.add(call)
            self.count += 1
        return call

    def leave(self, call: CallInFlight) -> None:
        with self._lock:
            if call in (group := self._by_conversation.get(call.conversation, set())):
                group.remove(call)
                self.count -= 1
                if not group:
                    del self._by_conversation[call.conversation]

    def note_reply(self, call: CallInFlight, tool_calls: int) -> None:
        with self._lock:
            is_only_call = call.solo and len(self._by_conversation) < 2
            self._asked_tool_calls = tool_calls + (0 if is_only_call else self._asked_tool_calls)

    def take_asked_tool_call(self) -> bool:
        """Whether a model is waiting for the result of the tool call that begins now."""
        with self._lock:
            was_asked = self._asked_tool_calls > 0
            self._asked_tool_calls -= was_asked
        return was_asked
