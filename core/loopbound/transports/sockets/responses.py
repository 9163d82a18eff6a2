"""OpenAI's Responses API over a WebSocket. Each `response.create` is a streamed request like any other."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from loopbound.calls import lost_usage, settling
from loopbound.calls.actions import fail_closed
from loopbound.calls.carry_out import admit_model, should_resend
from loopbound.calls.model_call import ModelCall
from loopbound.calls.request_hold import body_to_send, hold_request
from loopbound.dialects.base import StreamReader
from loopbound.dialects.responses import Responses
from loopbound.dialects.shapes import Json, count, dump, obj, parse, string
from loopbound.state.effects import Routine
from loopbound.state.refusal import refused
from loopbound.state.scope import Scope
from loopbound.state.threads import running_loop
from loopbound.transports.messages import cannot_count
from loopbound.transports.sockets.session import Session, Where

_STEERS_NO_FURTHER = ("response.steer.failed", "response.steer.pending")
_LOOK_EVERY = 16 * 1024


@dataclass
class _Turn:
    call: ModelCall
    given: Json
    """The program's own event."""
    sent: Json
    reader: StreamReader
    follows: str = ""
    """The id of the response that it will follow, if it was begun by steering that one."""
    id: str | None = None
    """The provider's name for it, once it has begun."""
    unseen_bytes: int = 0


class ResponsesSession(Session):
    def __init__(self, where: Where, hang_up: Callable[[], object]) -> None:
        super().__init__(where, hang_up)
        self._lanes: defaultdict[str, list[_Turn]] = defaultdict(list)
        """The turns of each `stream_id`, which the server answers in order."""
        self._latest: dict[str, _Turn] = {}

    def open_calls(self) -> Iterable[ModelCall]:
        return [turn.call for lane in [*self._lanes.values()] for turn in [*lane]]

    def outgoing(self, scope: Scope, message: bytes) -> Routine[bytes | None]:
        event = obj(parse(message, exact=True))
        if event.get("type") == "response.steer":
            yield from self._steer(scope, event)
        elif event.get("type") == "response.create" and (call := self._call_for(scope, event, signed=False)):
            turn = yield from self._admit(call, event)
            self._lanes[string(event.get("stream_id"))].append(turn)
            self.calls_changed()
            return None if turn.sent == event else dump(turn.sent)
        return None

    def _steer(self, scope: Scope, event: Json) -> Routine[None]:
        """The server follows a steered response with another, which has the same settings and cap."""
        name = string(event.get("previous_response_id"))
        for lane, target in self._latest.items():
            turns = self._lanes[lane]
            if target.id == name and not any(each.follows == name for each in turns):
                successor = target.sent | {"input": event.get("input"), "previous_response_id": name}
                if call := self._call_for(scope, successor, signed=True):
                    turn = yield from self._admit(call, successor)
                    turn.follows = name
                    turns.insert(int(target in turns), turn)
                    self.calls_changed()
                return

    def _call_for(self, scope: Scope, event: Json, *, signed: bool) -> ModelCall | None:
        host, port, path = self.where
        body = dump(event | {"stream": True})
        try:
            if not (request := Responses.of(body, host, path, signed)):
                return None
            call = ModelCall(scope, request.prompt, request)
            call.put_on_wire(body, f"ws:{host}:{port}", cannot_count)
        except Exception as error:
            fail_closed(scope.run, "a model request could not be read", error)
            raise refused(scope.run) from error
        return call

    def _admit(self, call: ModelCall, event: Json) -> Routine[_Turn]:
        yield from admit_model(call, hold_request, is_async=running_loop() is not None)
        sent = obj(parse(body_to_send(call), exact=True))
        if "stream" not in event:
            del sent["stream"]
        return _Turn(call, event, sent, call.request.reader())

    def incoming(self, scope: Scope | None, message: bytes) -> Routine[bytes | None]:
        event = obj(parse(message))
        kind, lane = event.get("type"), string(event.get("stream_id"))
        if not (turns := self._lanes.get(lane)):
            return None
        try:
            if kind in _STEERS_NO_FURTHER:
                name = obj(event.get("steer")).get("previous_response_id")
                for turn in [each for each in turns if each.follows == name and each.id is None]:
                    turns.remove(turn)
                    yield from turn.call.settle(None)
            elif kind == "error":
                return (yield from self._turned_down(turns, count(event.get("status")) or 400, message))
            else:
                if kind == "response.created":
                    yield from self._begin(lane, string(obj(event.get("response")).get("id")))
                if turns:
                    yield from self._read(turns, dump(event) if b"\n" in message else message)
            return None
        finally:
            self.calls_changed()

    def _begin(self, lane: str, name: str) -> Routine[None]:
        turns = self._lanes[lane]
        if turns[0].id is not None:  # the one before it never ended
            yield from _settle_lost(turns.pop(0))
        if turns:
            turns[0].id, self._latest[lane] = name, turns[0]

    def _read(self, turns: list[_Turn], message: bytes) -> Routine[None]:
        turn = turns[0]
        turn.reader.feed(b"data: %b\n\n" % message)
        turn.unseen_bytes += len(message)
        if turn.reader.done:
            turns.pop(0)
            yield from settling.finish(turn.call, turn.reader.reply())
        elif turn.unseen_bytes > _LOOK_EVERY:
            turn.unseen_bytes, text = 0, turn.reader.new_text()
            if text and any(each.should_end(text) for each in turn.call.hooks):
                self.hang_up()
                yield from self.closed()
                raise refused(turn.call.run)

    def _turned_down(self, turns: list[_Turn], status: int, message: bytes) -> Routine[bytes | None]:
        if turns[0].id is not None:  # it may be about another of the program's events
            return None
        turn = turns.pop(0)
        if turn.follows or not should_resend(turn.call, status, message):
            yield from lost_usage.after_status(turn.call, status)
            return None
        turns.append((yield from self._admit(turn.call, turn.given)))
        return dump(turns[-1].sent)

    def closed(self) -> Routine[None]:
        while self._lanes:
            for turn in self._lanes.popitem()[1]:
                yield from _settle_lost(turn)
        self.calls_changed()


def _settle_lost(turn: _Turn) -> Routine[object]:
    return lost_usage.settle_lost(turn.call, "closed early", turn.reader.reply())
