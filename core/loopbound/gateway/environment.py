"""The variables that tell the vendors' SDKs where to send their calls."""

from collections.abc import Mapping
from typing import NamedTuple

LOOPBACK = "127.0.0.1"


class Vendor(NamedTuple):
    default: str
    variables: tuple[str, ...]
    """These are always set. One that was unset follows the first of the vendor's that was set."""
    aliases: tuple[str, ...] = ()
    """Libraries that read these fall back on `variables`."""


OPENAI = Vendor("https://api.openai.com/v1", ("OPENAI_BASE_URL", "OPENAI_API_BASE"))
ANTHROPIC = Vendor(
    "https://api.anthropic.com", ("ANTHROPIC_BASE_URL",), ("ANTHROPIC_API_URL", "ANTHROPIC_API_BASE")
)
GEMINI = Vendor("https://generativelanguage.googleapis.com", ("GOOGLE_GEMINI_BASE_URL",))
_AZURE = "AZURE_OPENAI_ENDPOINT"
_ONLY_IF_SET = (_AZURE, "GEMINI_API_BASE", "GOOGLE_VERTEX_BASE_URL")


def base_urls(env: Mapping[str, str]) -> dict[str, str]:
    """Where each variable points now, or would by default."""
    urls = {name: env[name] for name in _ONLY_IF_SET if env.get(name)}
    for vendor in (OPENAI, ANTHROPIC, GEMINI):
        given = {name: env[name] for name in (*vendor.variables, *vendor.aliases) if env.get(name)}
        # OpenAI's Node SDK prefers OPENAI_BASE_URL to Azure's endpoint, and would send Azure's key there.
        if vendor is OPENAI and _AZURE in urls and not (given or env.get("OPENAI_API_KEY")):
            continue
        urls |= dict.fromkeys(vendor.variables, next(iter(given.values()), vendor.default)) | given
    return urls


def no_proxy_for_loopback(env: Mapping[str, str]) -> dict[str, str]:
    """The variables that keep a program's proxy out of its way to a server on loopback."""
    hosts = (host.strip() for name in ("no_proxy", "NO_PROXY") for host in env.get(name, "").split(","))
    direct = dict.fromkeys(filter(None, (*hosts, LOOPBACK)))
    return dict.fromkeys(("NO_PROXY", "no_proxy"), "*" if "*" in direct else ",".join(direct))
