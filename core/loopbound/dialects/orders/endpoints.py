"""Every POST endpoint of the providers that has no dialect: what it sells, or that it is free.

At a provider's host, one that is not listed is taken to be paid. `nox -s endpoints` lists any that the
vendors' SDKs have and this table lacks.
"""

import re
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

from loopbound.dialects.hosts import sells_all_at
from loopbound.dialects.orders import batches, media, sessions
from loopbound.dialects.orders.reading import Asked, Listener, Reader
from loopbound.values.orders import Item, Order
from loopbound.values.urls import without_keys


def unpriced(asked: Asked) -> tuple[Order, None]:
    """Nothing in the request or its reply says what it costs, so only a price for each request can."""
    return Order([Item(asked.name)]), None


def _if_scheduled(asked: Asked) -> tuple[Order, None] | None:
    return unpriced(asked) if asked.data.get("schedule") else None


def _if_inline(asked: Asked) -> tuple[Order, None] | None:
    """Bedrock runs an agent that the request describes. At the others this path only changes one."""
    return unpriced(asked) if "foundationModel" in asked.data else None


def _if_answered(asked: Asked) -> media.Read | None:
    """Mistral's conversations are answered by a model. OpenAI's only store items."""
    return media.by_usage(asked) if "inputs" in asked.data else None


class Endpoint(NamedTuple):
    name: str
    reader: Reader | None
    """None if it is free."""
    paths: str
    """How its paths end. `*` is an id, `**` is anything, and `{a,b}` is either."""
    anywhere: bool = False
    """An application is unlikely to have such a path, so it counts whoever sends it, to any host."""


ENDPOINTS = (
    Endpoint("image", media.image, "/images/{generations,edits,variations}", True),
    Endpoint("image", media.prediction, "/{publishers/*,v1beta}/models/*:predict", True),
    Endpoint("speech", media.speech, "/audio/speech /v1/text-to-speech/**", True),
    Endpoint("transcription", media.transcription, "/audio/{transcriptions,translations}", True),
    Endpoint("transcription", media.transcription, "/v1/speech-to-text"),
    Endpoint("video", media.veo, "/models/*:predictLongRunning", True),
    Endpoint("video", media.video, "/videos /videos/{generations,edits,extensions,*/remix}"),
    Endpoint("rerank", media.rerank, "/{v1,v2}/rerank", True),
    Endpoint("rerank", media.rerank, "/rerank"),
    Endpoint("ocr", media.ocr, "/v1/ocr"),
    Endpoint("batch", batches.at_anthropic, "/messages/batches", True),
    Endpoint("batch", batches.at_gemini, "/models/*:{batchGenerateContent,asyncBatchEmbedContent}", True),
    Endpoint("batch", batches.from_a_file, "/batches"),
    Endpoint("batch", unpriced, "/batch/jobs /batchPredictionJobs /async-invoke /model-invocation-job"),
    Endpoint("agent session", sessions.set_up, "/{agents,v1}/sessions /{agents,v1}/sessions/*"),
    Endpoint("agent session", sessions.sent_more, "/{agents,v1}/sessions/*/events"),
    Endpoint("agent run", unpriced, "/agentAliases/*/sessions/*/text /retrieveAndGenerate{,Stream}", True),
    Endpoint(
        "agent run",
        unpriced,
        "/agents/automations/*/invocations /v1/deployments/*/run /triggers/*/executions /v1/dreams"
        " /threads/runs /threads/*/runs /threads/*/runs/*/submit_tool_outputs"
        " /reasoningEngines/*:{query,streamQuery} /flows/*/aliases/*{,/executions} /runtimes/**/invocations"
        " /harnesses/invoke /agenticRetrieveStream",
    ),
    Endpoint(
        "agent schedule",
        unpriced,
        "/agents/automations /agents/automations/*/resume /v1/deployments/*/unpause /triggers",
    ),
    Endpoint("agent schedule", _if_scheduled, "/v1/deployments /v1/deployments/*"),
    Endpoint(
        "voice call",
        unpriced,
        "/live/sessions /live/sessions/*/{accept,fork} /realtime/calls /realtime/calls/*/accept",
    ),
    Endpoint("fine-tuning", unpriced, "/fine_tuning/jobs /fine_tuning/jobs/*/resume", True),
    Endpoint("fine-tuning", unpriced, "/tunedModels /tuningJobs /model-customization-jobs"),
    Endpoint("evaluation", unpriced, "/evals/*/runs /graders/run"),
    Endpoint("container", unpriced, "/containers"),
    Endpoint("conversation", _if_answered, "/conversations /conversations/* /conversations/*/restart"),
    Endpoint("cached content", media.by_usage, "/cachedContents"),
    Endpoint("model", media.by_usage, "/agents/completions /text/chatcompletion_v2"),
    Endpoint(
        "counting and moderation",
        None,
        "/{count_tokens,count-tokens,count-tokens:rawPredict,input_tokens,tokenize,tokenize-text,detokenize}"
        " /tokenizer /estimate-token-count *:{countTokens,computeTokens} /moderations"
        " /api/{show,pull,push,create,copy}",
        True,
    ),
    Endpoint("model", media.by_usage, "/models/*:{rawPredict,streamRawPredict}", True),
    Endpoint("model", media.on_bedrock, "/model/**/invoke{,-with-response-stream}", True),
    Endpoint(
        "stopping and polling",
        None,
        "/{cancel,pause,archive,hangup,refer,reject} *:{cancel,fetchPredictOperation}",
    ),
    Endpoint(
        "storage",
        None,
        "/files /files:register /upload/** /uploads /uploads/** /datasets /vector_stores /vector_stores/**"
        " /fileSearchStores /fileSearchStores/** /threads /threads/* /threads/*/messages"
        " /threads/*/{messages,runs}/* /conversations/*/items /chat/completions/* /videos/characters"
        " /{history_stores,memory_stores} /{history_stores,memory_stores}/** /v1/sessions/*/resources{,/*}"
        " /files/{upload,delete}",
    ),
    Endpoint("agent run", _if_inline, "/agents/*"),
    Endpoint(
        "definitions",
        None,
        "/{agents,assistants,environments,evals,skills,voices,voice_consents,templates}{,/*}"
        " /skills/*/versions /agents/automations/* /environments/*/work/** /graders/validate"
        " /content_provenance_checks /tuningJobs:validateReinforcementTuningReward",
    ),
    Endpoint(
        "credentials",
        None,
        "/{client_secrets,auth_tokens,credentials,check-api-key} /oauth/** /chatkit/sessions"
        " /realtime/{sessions,transcription_sessions} /{vaults,tunnels} /{vaults,tunnels}/**",
    ),
    Endpoint(
        "administration",
        None,
        "/{organization,organizations,compliance}/** /projects/*/roles{,/*}"
        " /projects/*/{groups,users}/*/roles /checkpoints/*/permissions"
        " /{webhooks,webhook_endpoints,user_profiles} /{webhooks,webhook_endpoints,user_profiles}/**"
        " /traces/ingest /v1/{traces,metrics,logs}",
    ),
)

FETCHES: tuple[tuple[str, Callable[[], Listener]], ...] = (
    ("/messages/batches/*/results /files/*/content /files/*:download", batches.Results),
    ("/batches/*", partial(Listener, batches.hear_batch)),
    ("/operations/* /models/*:fetchPredictOperation", partial(Listener, media.hear_operation)),
    ("/videos/*", partial(Listener, media.hear_video)),
    (
        "/{agents,v1}/sessions/*{,/archive} /v1/sessions/*/events/stream /agents/sessions/*/events",
        partial(Listener, sessions.hear_session),
    ),
)
"""The paths that bring news of a job, whose id is their `*`, and how to read their replies."""

_OPERATION = re.compile(rb'/operations/([^"]+)"')
_ID = re.compile(r"(?<=/)(\d[\w-]*|[a-zA-Z]+[_-](?=[a-zA-Z]*\d)[\w-]+|[0-9a-f-]{32,36})(?=[/:]|$)")
_SYNTAX = {"**": ".{1,2048}", "{": "(?:", ",": "|", "}": ")", " ": "$|"}


@cache
def pattern(paths: str, an_id: str = "[^/:]{1,256}") -> re.Pattern[str]:
    syntax = _SYNTAX | {"*": f"({an_id})"}
    return re.compile(re.sub(r"\*\*|[*{,} ]", lambda found: syntax[found[0]], paths) + "$")


def shape_of(path: str) -> str:
    """A path without its ids and keys, so that one endpoint has one name."""
    return _ID.sub("*", without_keys(path))[-120:]


def endpoint_at(host: str, path: str, *, is_vendors: bool) -> Endpoint | None:
    """`is_vendors` means that the request goes to a provider's host, or comes from a provider's SDK."""
    for each in ENDPOINTS:
        if (is_vendors or each.anywhere) and pattern(each.paths).search(path):
            return each
    return Endpoint(shape_of(path), unpriced, "") if sells_all_at(host, path) else None


def fetched_job(path: str, body: bytes) -> tuple[str, Listener] | None:
    """For a request that asks about a job: the job's id, and a listener for the reply."""
    for paths, listener in FETCHES:
        if found := pattern(paths).search(path):
            in_body = _OPERATION.search(body)  # Vertex AI names an operation there
            job = in_body[1].decode(errors="replace") if in_body else next(filter(None, found.groups()))
            return job, listener()
    return None
