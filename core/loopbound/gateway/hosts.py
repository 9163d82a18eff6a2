"""The hosts whose traffic the gateway decrypts."""

import re
from collections.abc import Iterable
from fnmatch import translate
from ipaddress import IPv4Address, IPv6Address, ip_address

# The model APIs of the providers in genai-prices. Its own patterns would not do: a certificate authority is
# limited by domains, and the pattern for Google also takes in storage and logins.
PROVIDERS = """
    api.openai.com *.api.openai.com api.anthropic.com
    generativelanguage.googleapis.com aiplatform.googleapis.com *-aiplatform.googleapis.com
    aiplatform.*.rep.googleapis.com cloudcode-pa.googleapis.com claude.googleapis.com
    bedrock-runtime.*.amazonaws.com bedrock-runtime-fips.*.amazonaws.com bedrock-agent-runtime.*.amazonaws.com
    bedrock-mantle.*.api.aws aws-external-anthropic.*.api.aws bedrock.*.amazonaws.com
    *.openai.azure.com *.cognitiveservices.azure.com *.services.ai.azure.com *.inference.ai.azure.com
    *.azure-api.net
    *.cloud.databricks.com *.gcp.databricks.com *.azuredatabricks.net *.modal.run *.modal.direct
    api.arcee.ai api.avian.io inference.baseten.co api.cerebras.ai api.cloudflare.com api.cohere.ai
    api.cohere.com api.cursor.com api.deepseek.com api.doubleword.ai api.elevenlabs.io api.*.elevenlabs.io
    api.fireworks.ai api.githubcopilot.com api.*.githubcopilot.com api.groq.com router.huggingface.co
    api.meta.ai api.minimax.com api.minimax.io api.minimaxi.com api.minimaxi.io api.mistral.ai api.moonshot.ai
    api.moonshot.cn api.novita.ai openrouter.ai api.openrouter.ai oai.endpoints.kepler.ai.cloud.ovh.net
    api.perplexity.ai api.quicksilverpro.io api.together.ai api.together.xyz api.typesafe.ai api.voyageai.com
    api.x.ai api.z.ai open.bigmodel.cn api.replicate.com
"""
_NAME = re.compile(r"(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*")
_UP_TO_LAST_WILDCARD = re.compile(r".*\*[^.]*\.")


class Hosts:
    def __init__(self, named: Iterable[str] = ()) -> None:
        patterns = [*PROVIDERS.split(), *map(_checked, named)]
        self._pattern = re.compile("|".join(map(translate, patterns)))
        self.domains = sorted({_UP_TO_LAST_WILDCARD.sub("", each) for each in patterns})
        """The narrowest domains and IP addresses that hold all the hosts."""

    def __contains__(self, host: str) -> bool:
        return bool(self._pattern.match(host.lower().removesuffix(".")))


def serves_grpc(host: str) -> bool:
    return host == "api.x.ai" or is_under(host, "googleapis.com")


def is_under(host: str, domain: str) -> bool:
    return f".{host}".endswith(f".{domain}")


def as_address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None


def _checked(host: str) -> str:
    if not (_NAME.fullmatch(host.lower()) or as_address(host)):
        # It is not quoted, since a URL may hold a key.
        raise ValueError("A host is a name such as llm.example.com or *.example.com, with no scheme or port.")
    return host.lower()
