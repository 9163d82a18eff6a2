"""OpenAI's Responses and Realtime APIs over a WebSocket. This needs `websockets`, as their clients do."""

import json
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from urllib.parse import parse_qs, urlsplit

from ._framing import encode
from ._server import Incoming, Respond
from ._values import Json


def serve(
    connection: socket.socket, opening: Incoming, respond: Respond, wait: Callable[[float], None]
) -> None:
    from websockets.frames import Frame, Opcode
    from websockets.http11 import Request
    from websockets.server import ServerProtocol

    protocol = ServerProtocol(max_size=None)

    def flush() -> None:
        connection.sendall(b"".join(protocol.data_to_send()))

    head = "".join(f"{name}: {value}\r\n" for name, value in opening.headers.items())
    data = f"GET {opening.target} HTTP/1.1\r\n{head}\r\n".encode()
    while data and not protocol.close_rcvd:
        protocol.receive_data(data)
        for received in protocol.events_received():
            if isinstance(received, Request):
                protocol.send_response(protocol.accept(received))
            elif isinstance(received, Frame) and received.opcode is Opcode.TEXT and not protocol.close_rcvd:
                for event in _answer(opening, json.loads(bytes(received.data)), respond, wait):
                    protocol.send_text(encode(event))
                    flush()
        flush()
        data = b"" if protocol.close_rcvd else connection.recv(2**16)


def _answer(
    opening: Incoming, event: Json, respond: Respond, wait: Callable[[float], None]
) -> Iterator[Json]:
    """The script answers each `response.create` as it would a streamed request to Responses."""
    if event.pop("type") != "response.create":
        return
    url, lane = (
        urlsplit(opening.target),
        {"stream_id": event.pop("stream_id")} if "stream_id" in event else {},
    )
    is_realtime = url.path.endswith("/realtime")
    if is_realtime:
        event = {"model": parse_qs(url.query)["model"][0], "input": "What was said so far."}
    with ExitStack() as in_flight:
        body, reply, _ = respond(
            Incoming("POST", "/v1/responses", opening.headers, encode(event | {"stream": True})), in_flight
        )
        wait(reply.delay)
        if isinstance(body, bytes):
            yield json.loads(body) | {"type": "error", "status": reply.status} | lane
            return
        for frame in body:
            each = json.loads(frame.partition(b"data: ")[2])
            if is_realtime and each["type"] in ("response.completed", "response.incomplete"):
                each["type"] = "response.done"
            yield each | lane
