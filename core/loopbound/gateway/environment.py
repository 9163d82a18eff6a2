"""The variables that lead a program to the gateway."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from loopbound.transports import behind_gateway

LOOPBACK = "127.0.0.1"
_PRELOAD = f"--require {json.dumps(str(Path(__file__).with_name('preload.cjs')), ensure_ascii=False)}"


def through_proxy(address: str, direct: Iterable[str], env: Mapping[str, str]) -> dict[str, str]:
    """Make `address` the proxy for everything but the hosts in `direct`."""
    names = ("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", behind_gateway.ADDRESS)
    node_options = f"{_PRELOAD} {env.get('NODE_OPTIONS', '')}".strip()
    return dict.fromkeys(names, address) | _no_proxy(direct) | {"NODE_OPTIONS": node_options}


def no_proxy_for_loopback(env: Mapping[str, str]) -> dict[str, str]:
    """The variables that keep a program's proxy out of its way to a server on loopback."""
    hosts = (host.strip() for name in ("no_proxy", "NO_PROXY") for host in env.get(name, "").split(","))
    direct = dict.fromkeys(filter(None, (*hosts, LOOPBACK)))
    return _no_proxy(["*"] if "*" in direct else direct)


def _no_proxy(hosts: Iterable[str]) -> dict[str, str]:
    return dict.fromkeys(("NO_PROXY", "no_proxy"), ",".join(hosts))
