"""What the provider sells besides model calls. Each seller has routes, and puts its work on the one bill."""

import itertools
import re
import threading
from collections.abc import Callable
from decimal import Decimal
from email import policy
from email.parser import BytesParser
from typing import NamedTuple

from ._bill import Usage
from ._framing import encode
from ._server import Incoming, Outgoing
from ._values import Json


class Worked(NamedTuple):
    """A model call that the provider made for itself, by its script. It is not on the bill yet."""

    reply: Json
    usage: Usage
    usd: Decimal


class Till(NamedTuple):
    work: Callable[[str, Json], Worked]
    """Takes a model API's path and a request for it."""
    charge: Callable[[Decimal, Usage], None]


Handler = Callable[..., Json | Outgoing]
"""Takes a request's fields, and what its route's groups matched."""


class Seller:
    routes: dict[str, Handler]
    """By a method and the end of a path, as a regular expression."""

    def __init__(self, till: Till) -> None:
        self.till, self._numbers, self._lock = till, itertools.count(1), threading.Lock()

    def new_id(self, prefix: str) -> str:
        return f"{prefix}{next(self._numbers):06}"

    def answer(self, incoming: Incoming, path: str, body: Json) -> Outgoing | None:
        """None for what it does not sell, and for a request that lacks a field or names nothing it knows."""
        for route, handler in self.routes.items():
            method, ending = route.split()
            if method == incoming.method and (found := re.search(f"{ending}$", path)):
                try:
                    with self._lock:
                        reply = handler(body or _form(incoming), *found.groups())
                except KeyError:
                    return None
                return reply if isinstance(reply, Outgoing) else Outgoing(encode(reply))
        return None


def _form(incoming: Incoming) -> Json:
    """A multipart form's fields, as bytes."""
    head = f"content-type: {incoming.headers.get('content-type')}\r\n\r\n".encode()
    parts = BytesParser(policy=policy.HTTP).parsebytes(head + incoming.raw).iter_parts()
    return {
        str(part.get_param("name", header="content-disposition")): part.get_payload(decode=True)
        for part in parts
    }
