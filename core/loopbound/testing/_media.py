"""Pictures, speech and transcription as OpenAI sells them, and video as Vertex AI does."""

from decimal import Decimal

from ._bill import Usage
from ._prompt import count_tokens
from ._server import Outgoing
from ._shop import Seller, Till
from ._values import Json

AUDIO_BYTES_PER_SECOND = 32_000
TOKENS_OF_A_PICTURE = {"low": 200, "medium": 1_750, "high": 7_000}
UNSAFE = "unsafe"
"""A video whose prompt has this word fails, and is not billed."""

# Dollars for a million tokens in and out, for a character, and for a second.
_PICTURES = {"gpt-image-2": (5, 30), "gpt-image-2.6-flare": (5, 30), "gpt-image-2.6-sunburst": (5, 30)}
_SPEECH = {"tts-1": "0.000015", "tts-1-hd": "0.00003"}
_TRANSCRIPTION = {"whisper-1": "0.0001", "gpt-transcribe": "0.000075"}
_VIDEO = {"veo-3.1-generate": ("0.40", "0.60"), "veo-3.1-fast-generate": ("0.10", "0.30")}  # and in 4K


class Media(Seller):
    def __init__(self, till: Till) -> None:
        super().__init__(till)
        self._operations: dict[str, Json] = {}
        self.routes = {
            "POST /images/generations": self._draw,
            "POST /audio/speech": self._speak,
            "POST /audio/transcriptions": self._transcribe,
            r"POST /models/([^/]+):predictLongRunning": self._film,
            "POST :fetchPredictOperation": lambda body: self._operations[
                body["operationName"].split("/")[-1]
            ],
        }

    def _draw(self, body: Json) -> Json:
        (taken, given), pictures = _PICTURES[body["model"]], body.get("n", 1)
        usage = Usage(
            count_tokens(body["prompt"]), pictures * TOKENS_OF_A_PICTURE[body.get("quality", "high")]
        )
        self.till.charge(Decimal(usage.input * taken + usage.output * given) / 10**6, usage)
        reported = {"input_tokens": usage.input, "output_tokens": usage.output}
        return {"created": 0, "data": [{"b64_json": "AAAA"}] * pictures, "usage": reported}

    def _speak(self, body: Json) -> Outgoing:
        self.till.charge(len(body["input"]) * Decimal(_SPEECH[body["model"]]), Usage())
        return Outgoing(b"ID3" + bytes(100), headers={"content-type": "audio/mpeg"})

    def _transcribe(self, form: Json) -> Json:
        seconds = len(form["file"]) // AUDIO_BYTES_PER_SECOND
        self.till.charge(seconds * Decimal(_TRANSCRIPTION[form["model"].decode()]), Usage())
        return {"text": "Hello.", "usage": {"type": "duration", "seconds": seconds}}

    def _film(self, body: Json, model: str) -> Json:
        options, number = body.get("parameters", {}), self.new_id("op")
        price = Decimal(_VIDEO[model.rpartition("-")[0]][options.get("resolution") == "4k"])
        operation = {"name": f"models/{model}/operations/{number}"}
        if UNSAFE in body["instances"][0]["prompt"]:
            ending: Json = {"error": {"code": 3, "message": "The prompt was blocked."}}
        else:
            clips = options.get("sampleCount", 1)
            self.till.charge(clips * options.get("durationSeconds", 8) * price, Usage())
            ending = {"response": {"videos": [{"gcsUri": "gs://clips/clip.mp4"}] * clips}}
        self._operations[number] = operation | {"done": True} | ending
        return operation
