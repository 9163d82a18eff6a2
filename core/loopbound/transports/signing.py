"""Sign a changed body for AWS, with the botocore signer that signed the caller's own.

boto3, aiobotocore, Anthropic's SDK and LiteLLM all sign with botocore, above their HTTP client.
"""

import hashlib
import threading
import time
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from loopbound.state.run import RunState
from loopbound.state.scope import current
from loopbound.values.newest import Newest

_MOST_KEPT = 1024


class Signer(NamedTuple):
    auth: Any
    url: str
    """As it was signed, which is not where it is sent if there is a gateway on the way."""
    headers: dict[str, str]
    signed_at: float

    def is_stale(self) -> bool:
        """A signature lasts five minutes, which a wait for room or for a person may use up."""
        return time.monotonic() - self.signed_at > 60

    def headers_for(self, body: bytes, url: str) -> dict[str, str]:
        """The headers that must change."""
        of_body = {"content-length": str(len(body)), "x-amz-content-sha256": hashlib.sha256(body).hexdigest()}
        headers = {name: of_body.get(name, value) for name, value in self.headers.items()}
        request = import_module("botocore.awsrequest").AWSRequest("POST", url, headers, body)
        self.auth(request)
        return {
            name.lower(): value
            for name, value in request.headers.items()
            if self.headers.get(name.lower()) != value
        }


_lock = threading.Lock()
_signers: WeakKeyDictionary[object, Newest[str, Signer]] = WeakKeyDictionary()
"""By tree of runs, so that credentials are kept no longer than the run, and then by signature."""


def remember(original: Callable[..., Any], auth: Any, request: Any) -> Any:
    """Stands in for `add_auth`."""
    result = original(auth, request)
    if (
        (scope := current())
        and request.method == "POST"
        and (signature := request.headers.get("authorization"))
    ):
        headers = {name.lower(): value for name, value in request.headers.items()}
        with _lock:
            signers = _signers.setdefault(scope.run.tree, Newest(_MOST_KEPT))
            signers.put(signature, Signer(partial(original, auth), request.url, headers, time.monotonic()))
    return result


def is_signed(headers: Mapping[str, str]) -> bool:
    return "x-amz-date" in headers and headers.get("authorization", "").startswith("AWS4-")


def signer_of(run: RunState, headers: Mapping[str, str]) -> Signer | None:
    return _signers.get(run.tree, Newest(0)).get(headers["authorization"])
