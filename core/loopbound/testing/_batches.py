"""Batches at half price. The script answers each request at once, and the first poll finds it ended."""

import json

from ._framing import LINES
from ._server import Outgoing
from ._shop import Seller, Till
from ._values import Json


class Batches(Seller):
    def __init__(self, till: Till) -> None:
        super().__init__(till)
        self._ended: dict[str, Json] = {}
        self._files: dict[str, bytes] = {}
        self.routes = {
            "POST /messages/batches": self._at_anthropic,
            "POST /v1/files": self._upload,
            "POST /v1/batches": self._at_openai,
            r"POST /models/([^/]+):batchGenerateContent": self._at_gemini,
            r"GET /batches/(\w+)": lambda body, name: self._ended[name],
            r"GET /(?:batches|files)/([\w-]+)/(?:results|content)": self._download,
        }

    def _answer(self, path: str, body: Json) -> Json:
        reply, usage, usd = self.till.work(path, body)
        self.till.charge(usd / 2, usage)
        return reply

    def _download(self, body: Json, name: str) -> Outgoing:
        lines = self._files[name].splitlines(keepends=True)
        return Outgoing(iter(lines), headers={"content-type": "application/binary"})

    def _upload(self, form: Json) -> Json:
        self._files[name := self.new_id("file-")] = form["file"]
        return {"id": name, "object": "file", "bytes": len(form["file"]), "purpose": form["purpose"].decode()}

    def _at_anthropic(self, body: Json) -> Json:
        name = self.new_id("msgbatch_")
        self._files[name] = b"".join(
            LINES.frame(
                {
                    "custom_id": each["custom_id"],
                    "result": {"type": "succeeded", "message": self._answer("/v1/messages", each["params"])},
                }
            )
            for each in body["requests"]
        )
        batch = {"id": name, "type": "message_batch", "processing_status": "in_progress"}
        results = f"/v1/messages/batches/{name}/results"
        self._ended[name] = batch | {"processing_status": "ended", "results_url": results}
        return batch

    def _at_openai(self, body: Json) -> Json:
        name, output = self.new_id("batch_"), self.new_id("file-")
        self._files[output] = b"".join(
            LINES.frame(
                {
                    "custom_id": each["custom_id"],
                    "response": {"status_code": 200, "body": self._answer(each["url"], each["body"])},
                    "error": None,
                }
            )
            for each in map(json.loads, self._files[body["input_file_id"]].splitlines())
        )
        batch = body | {"id": name, "object": "batch", "status": "validating"}
        self._ended[name] = batch | {"status": "completed", "output_file_id": output}
        return batch

    def _at_gemini(self, body: Json, model: str) -> Json:
        name, path = self.new_id("batch"), f"/v1beta/models/{model}:generateContent"
        requests = body["batch"]["inputConfig"]["requests"]["requests"]
        replies = [{"response": self._answer(path, each["request"])} for each in requests]
        ended = {
            "state": "BATCH_STATE_SUCCEEDED",
            "output": {"inlinedResponses": {"inlinedResponses": replies}},
        }
        self._ended[name] = {"name": f"batches/{name}", "metadata": ended, "done": True}
        return {"name": f"batches/{name}", "metadata": {"state": "BATCH_STATE_PENDING"}}
