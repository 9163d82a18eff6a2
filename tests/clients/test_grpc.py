"""Model calls over gRPC, through the vendors' SDKs. The server passes each on to the scripted provider."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import grpc
import pytest
import requests
import xai_sdk
from google.ai import generativelanguage_v1beta as gemini
from google.ai.generativelanguage_v1beta.services.generative_service import transports
from google.protobuf import json_format, struct_pb2
from xai_sdk.chat import user
from xai_sdk.proto import chat_pb2, chat_pb2_grpc, image_pb2, image_pb2_grpc

from loopbound import Budget, Price, bounded_model
from loopbound.testing import Reply, hangs

TWO_CENTS = {"input_tokens": 4000, "output_tokens": 1000, "reasoning_tokens": 600}


class XAI(chat_pb2_grpc.ChatServicer, image_pb2_grpc.ImageServicer):
    images = 0

    def __init__(self, provider):
        self.url = provider.base_url + "/chat/completions"

    def GetCompletion(self, request, context):
        messages = [{"role": "user", "content": request.messages[-1].content[0].text}]
        reply = requests.post(self.url, json={"model": request.model, "messages": messages})
        if not reply.ok:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "No.")
        usage, said = reply.json()["usage"], reply.json()["choices"][0]["message"]["content"]
        reasoning = usage["completion_tokens_details"]["reasoning_tokens"]
        counts = {"completion_tokens": usage["completion_tokens"] - reasoning, "reasoning_tokens": reasoning}
        return chat_pb2.GetChatCompletionResponse(
            outputs=[{"message": {"role": "ROLE_ASSISTANT", "content": said}}],
            usage=counts | {"prompt_tokens": usage["prompt_tokens"]},
        )

    def GetCompletionChunk(self, request, context):
        whole = self.GetCompletion(request, context)
        delta = {"role": "ROLE_ASSISTANT", "content": whole.outputs[0].message.content}
        yield chat_pb2.GetChatCompletionChunk(outputs=[{"delta": delta}])
        yield chat_pb2.GetChatCompletionChunk(usage=whole.usage)

    def GenerateImage(self, request, context):
        self.images += request.n
        return image_pb2.ImageResponse(images=[{"url": "cat.png"}] * request.n)


def google_service(provider):
    def generate(request, context):
        url = f"{provider.url}/v1beta/{request.model}:generateContent"
        reply = requests.post(
            url, json={"contents": [{"parts": [{"text": request.contents[0].parts[0].text}]}]}
        )
        return gemini.GenerateContentResponse.from_json(reply.text, ignore_unknown_fields=True)

    codec = gemini.GenerateContentRequest.deserialize, gemini.GenerateContentResponse.serialize
    methods = {"GenerateContent": grpc.unary_unary_rpc_method_handler(generate, *codec)}
    return grpc.method_handlers_generic_handler(
        "google.ai.generativelanguage.v1beta.GenerativeService", methods
    )


@pytest.fixture
def xai(provider):
    provider.script = lambda request: Reply(f"Step {request.number}.", **TWO_CENTS)
    server, service = grpc.server(ThreadPoolExecutor(2), [google_service(provider)]), XAI(provider)
    chat_pb2_grpc.add_ChatServicer_to_server(service, server)
    image_pb2_grpc.add_ImageServicer_to_server(service, server)
    service.host = host = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    service.options = {
        "api_key": "unused",
        "api_host": host,
        "management_api_host": host,
        "use_insecure_channel": True,
    }
    server.start()
    yield service
    server.stop(0)


def sample(xai, text):
    with xai_sdk.Client(**xai.options) as client:
        return client.chat.create(model="gpt-4o", messages=[user(text)]).sample().content


def stream(xai, text):
    with xai_sdk.Client(**xai.options) as client:
        return "".join(
            chunk.content for _, chunk in client.chat.create(model="gpt-4o", messages=[user(text)]).stream()
        )


def sample_async(xai, text, *, streams=False):
    async def ask():
        async with xai_sdk.AsyncClient(**xai.options) as client:
            chat = client.chat.create(model="gpt-4o", messages=[user(text)])
            if streams:
                return "".join([chunk.content async for _, chunk in chat.stream()])
            return (await chat.sample()).content

    return asyncio.run(ask())


def stream_async(xai, text):
    return sample_async(xai, text, streams=True)


def at_google(xai, text):
    with grpc.insecure_channel(xai.host) as channel:
        client = gemini.GenerativeServiceClient(
            transport=transports.GenerativeServiceGrpcTransport(channel=channel)
        )
        reply = client.generate_content(model="models/gpt-4o", contents=[{"parts": [{"text": text}]}])
        return reply.candidates[0].content.parts[-1].text


WAYS = [sample, stream, sample_async, stream_async, at_google]


@pytest.mark.parametrize("ask", WAYS)
def test_calls_are_counted_and_charged_their_usage(provider, xai, ask):
    replies = []

    outcome = Budget(model_calls=3).run(lambda: [replies.append(ask(xai, f"Part {n}")) for n in range(9)])

    assert replies == ["Step 1.", "Step 2.", "Step 3."]
    assert (provider.bill.calls, outcome.stop.bound, outcome.hard) == (3, "model_calls", False)
    assert (outcome.usage.usd, outcome.usage.tokens) == (provider.bill.usd, provider.bill.tokens)


def test_a_wrapped_call_counts_once_and_stops_before_the_bound(provider, xai):
    ask = bounded_model(model="gpt-4o")(lambda text: sample(xai, text))

    outcome = Budget(usd=0.11).run(lambda: [ask(f"Part {n}") for n in range(9)])

    assert (outcome.usage.model_calls, outcome.usage.usd, provider.bill.usd) == (
        5,
        Decimal("0.1"),
        Decimal("0.1"),
    )


@pytest.mark.parametrize("ask", WAYS[:4])
def test_the_deadline_ends_a_call_that_hangs(provider, xai, ask):
    provider.script, began = hangs(), time.monotonic()

    outcome = Budget(seconds=0.3).run(lambda: ask(xai, "Hello"))

    assert (outcome.stop.bound, time.monotonic() - began < 10) == ("seconds", True)
    assert not outcome.hard  # the provider may bill it, and it had no cap


@pytest.mark.parametrize("ask", WAYS[:4])
def test_an_error_reaches_the_caller_as_it_is_and_costs_no_money(provider, xai, ask):
    provider.script = Reply(status=400)

    def work():
        with pytest.raises(grpc.RpcError) as error:
            ask(xai, "Hello")
        return error.value.code()

    outcome = Budget(usd=1).run(work)

    assert (outcome.value, outcome.usage.model_calls, outcome.usage.usd) == (
        grpc.StatusCode.INVALID_ARGUMENT,
        1,
        0,
    )


def test_pictures_are_held_at_their_price_and_free_methods_are_left_alone(xai):
    with xai_sdk.Client(**xai.options) as client:
        outcome = Budget(usd=0.1).run(
            lambda: [client.image.sample_batch("A cat", "grok-imagine-image", 2) for _ in range(9)]
        )
        with Budget(model_calls=0).start(), pytest.raises(grpc.RpcError, match="UNIMPLEMENTED"):
            client.models.list_language_models()

    assert (xai.images, outcome.usage.usd, outcome.stop.bound) == (4, Decimal("0.08"), "usd")


def test_a_picture_costs_what_its_resolution_does(xai):
    with xai_sdk.Client(**xai.options) as client:
        outcome = Budget(usd=1).run(
            lambda: client.image.sample("A cat", "grok-imagine-image-quality", resolution="1k")
        )

    assert outcome.usage.usd == Decimal("0.04")


class AnyMethod(grpc.GenericRpcHandler):
    """Answers every method with `reply`, and notes its name."""

    reply = b""

    def __init__(self):
        self.called = []

    def service(self, details):
        def answer(requests, context):
            self.called.append(details.method)
            yield self.reply

        return grpc.stream_stream_rpc_method_handler(answer)


@pytest.fixture
def anything():
    server = grpc.server(ThreadPoolExecutor(2), [service := AnyMethod()])
    service.host = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    with grpc.insecure_channel(service.host) as service.channel:
        yield service
    server.stop(0)


def as_struct(fields):
    return json_format.ParseDict(fields, struct_pb2.Struct())


def call(server, method, **request):
    codec = struct_pb2.Struct.SerializeToString, struct_pb2.Struct.FromString
    return server.channel.unary_unary(method, *codec)(as_struct(request))


VERTEX = "/google.cloud.aiplatform.v1."
AT_VERTEX = "projects/p/locations/global/publishers/google/models/"


def test_embeddings_are_held_and_are_no_model_calls(anything):
    client = gemini.GenerativeServiceClient(
        transport=transports.GenerativeServiceGrpcTransport(channel=anything.channel)
    )

    def work():
        for n in range(9):
            text = {"parts": [{"text": f"{n} " * 500}]}
            client.embed_content(model="models/gemini-embedding-001", content=text)

    assert Budget(model_calls=1, usd=1).run(work).stop is None
    assert len(anything.called) == 9
    outcome = Budget(tokens=2500).run(work)
    assert (len(anything.called) - 9, outcome.stop.bound) == (2, "tokens")
    assert 0 < outcome.usage.usd < Decimal("0.001")


def test_vertexs_predictions_cost_what_they_do_over_http(anything):
    predict = VERTEX + "PredictionService/Predict"
    counted = {"predictions": [{"embeddings": {"statistics": {"token_count": 7}}}]}
    anything.reply = as_struct(counted).SerializeToString()
    text, prices = [{"content": "A cat"}], {"imagen-4": Price(image=0.04), "text-embedding-005": "gpt-4o"}

    embedded = Budget(usd=0.4, prices=prices).run(
        lambda: call(anything, predict, endpoint=AT_VERTEX + "text-embedding-005", instances=text)
    )
    drawn = Budget(usd=0.4, prices=prices).run(
        lambda: [call(anything, predict, endpoint=AT_VERTEX + "imagen-4", instances=text) for _ in range(9)]
    )

    assert (embedded.usage.tokens, embedded.hard) == (7, True)
    assert (len(anything.called) - 1, drawn.usage.usd, drawn.stop.bound) == (2, Decimal("0.32"), "usd")


def both_ways(server, method):
    return list(server.channel.stream_stream(method)(iter([b""])))


def both_ways_async(server, method):
    async def talk():
        async with grpc.aio.insecure_channel(server.host) as channel:
            stream = channel.stream_stream(method)()
            await stream.done_writing()
            return await stream.read()

    return asyncio.run(talk())


@pytest.mark.parametrize(
    ("send", "method", "name"),
    [
        (call, "/xai_api.Documents/Search", "Documents/Search"),
        (call, "/xai_api.Holograms/Render", "Holograms/Render"),
        (call, VERTEX + "PredictionService/RawPredict", "PredictionService/RawPredict"),
        (call, VERTEX + "JobService/CreateBatchPredictionJob", "batch"),
        (both_ways, VERTEX + "PredictionService/StreamingPredict", "PredictionService/StreamingPredict"),
        (
            both_ways_async,
            VERTEX + "PredictionService/StreamingPredict",
            "PredictionService/StreamingPredict",
        ),
    ],
)
def test_a_providers_method_is_paid_unless_it_is_known_to_be_free(anything, send, method, name):
    refused = Budget(usd=1).run(lambda: send(anything, method))
    assert (anything.called, refused.stop.bound) == ([], "unpriced")
    assert f"{name!r}: Price(request=...)" in refused.stop.detail

    sent = Budget().run(lambda: send(anything, method))
    assert (anything.called, sent.usage.model_calls, sent.hard) == ([method], 1, False)


def test_free_methods_and_an_applications_own_go_with_nothing_left(anything):
    methods = [
        *("/xai_api.Video/GetDeferredVideo", "/xai_api.BatchMgmt/ListBatchResults", "/shop.Orders/Predict"),
        *(VERTEX + "PredictionService/CountTokens", VERTEX + "JobService/GetBatchPredictionJob"),
    ]

    outcome = Budget(model_calls=0, usd=0).run(lambda: [call(anything, each) for each in methods])

    assert (anything.called, outcome.hard) == (methods, True)
