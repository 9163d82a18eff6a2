"""Check an AWS Signature Version 4."""

import hashlib
import hmac
import re
from urllib.parse import quote, urlsplit

from ._server import Incoming

ACCESS_KEY, SECRET_KEY = "SCRIPTEDPROVIDERKEY", "scripted-provider-dummy-secret"
_AUTHORIZATION = re.compile(
    rf"AWS4-HMAC-SHA256 Credential={ACCESS_KEY}/(\S+), ?SignedHeaders=(\S+), ?Signature=(\w+)"
)


def is_wrong(request: Incoming) -> bool:
    """Only a signature made with the provider's own dummy key can be checked."""
    found = _AUTHORIZATION.fullmatch(request.headers.get("authorization", ""))
    if not found:
        return False
    scope, names, signature = found.groups()
    url = urlsplit(request.target)
    canonical = [
        request.method,
        quote(url.path, safe="/~"),
        "&".join(sorted(url.query.split("&"))),
        *(f"{name}:{' '.join(request.headers.get(name, '').split())}" for name in names.split(";")),
        "",
        names,
        hashlib.sha256(request.raw).hexdigest(),
    ]
    digest = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
    text = "\n".join(["AWS4-HMAC-SHA256", request.headers.get("x-amz-date", ""), scope, digest])
    key = f"AWS4{SECRET_KEY}".encode()
    for part in [*scope.split("/"), text]:
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex() != signature
