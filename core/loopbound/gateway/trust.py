"""The root certificates that the program had: it keeps them, and the gateway checks real hosts by them."""

import os
import re
import ssl
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import certifi

_ALL_ROOTS = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE")
"""A file in one of these replaces a client's roots."""
_MORE_ROOTS = ("NODE_EXTRA_CA_CERTS", "DENO_CERT")
"""A file in one of these adds to them."""
_ONLY_IF_SET = ("CODEX_CA_CERTIFICATE", "HTTPLIB2_CA_CERTS", "NIX_SSL_CERT_FILE")
"""Clients that read these fall back on SSL_CERT_FILE or on certifi."""
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")


class Trust:
    def __init__(self, env: Mapping[str, str]) -> None:
        self._bundle_variables = [*_ALL_ROOTS, *filter(env.get, _ONLY_IF_SET)]
        places = [env.get(name) for name in self._bundle_variables]
        if not env.get("SSL_CERT_FILE"):
            system = ssl.get_default_verify_paths()
            places += [system.cafile, certifi.where(), *env.get("SSL_CERT_DIR", "").split(os.pathsep)]
        self._roots, self._more = _certificates(places), _certificates(map(env.get, _MORE_ROOTS))

    def variables(self, authority: bytes, folder: Path) -> dict[str, str]:
        """Write the roots and the authority's certificate to files. Returns the variables for them."""
        (everything := folder / "roots.pem").write_bytes(self._roots + authority)
        (more := folder / "more-roots.pem").write_bytes(self._more + authority)
        return dict.fromkeys(self._bundle_variables, str(everything)) | dict.fromkeys(_MORE_ROOTS, str(more))

    @cached_property
    def context(self) -> ssl.SSLContext:
        """For connections to real hosts. Nothing turns its checks off."""
        context = ssl.create_default_context()
        if roots := self._roots + self._more:
            context.load_verify_locations(cadata=roots.decode())
        # From Python 3.13 on this is set, and rejects the roots of many company proxies that Node accepts.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        return context


def _certificates(places: Iterable[str | None]) -> bytes:
    """Those in these files and folders, each once. A key that is in the same file is left behind."""
    found: list[bytes] = []
    for place in map(Path, dict.fromkeys(filter(None, places))):
        for file in place.iterdir() if place.is_dir() else [place]:
            with suppress(OSError):  # the program could not read it either
                found += _CERTIFICATE.findall(file.read_bytes())
    return b"".join(each + b"\n" for each in dict.fromkeys(found))
