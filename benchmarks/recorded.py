"""Replay real exchanges with providers, and compare what was held and charged with what they reported.

    python -m benchmarks.recorded [FILE] [--tapes N]

FILE has one exchange a line, gzipped: {"tape", "url", "request", "reply" or "reply_base64"}. A mock transport
answers, so nothing is sent. Each tape is a conversation, and is replayed in order inside one run.
"""

import argparse
import base64
import gzip
import json
import logging
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import httpx

from loopbound import Budget, Usage, open_store

RECORDINGS = Path(__file__).parents[2] / "shared" / "recorded" / "exchanges.jsonl.gz"
ROOMY = Budget(
    model_calls=10**6,
    tokens=10**12,
    usd=10**6,
    repeats=None,
    on_limit={"unpriced": "warn"},
)
# For each API's usage: the fields that add up to the input, and to the output. This is kept apart from
# loopbound's own reading, so that each checks the other.
FIELDS = (
    ("prompt_tokens", "completion_tokens"),
    ("input_tokens cache_read_input_tokens cache_creation_input_tokens", "output_tokens"),
    ("inputTokens cacheReadInputTokens cacheWriteInputTokens", "outputTokens"),
    ("promptTokenCount toolUsePromptTokenCount", "candidatesTokenCount thoughtsTokenCount"),
    ("token_count", ""),
    ("total_tokens", ""),
)


class Result(NamedTuple):
    where: str
    recognised: bool
    reported: tuple[int, int] | None
    settled: tuple[int, int] | None
    """None if the charge was an estimate."""
    unchanged: bool
    bounded: bool
    """The request was not declared unbounded before it left."""
    hard: bool
    """Its outcome says so, which also takes a sure price."""
    past_hold: bool


def reply_of(exchange: dict[str, Any]) -> bytes:
    return exchange["reply"].encode() if "reply" in exchange else base64.b64decode(exchange["reply_base64"])


def usages(reply: bytes) -> Iterator[dict[str, Any]]:
    """Each usage object in a whole reply, a stream of events or a stream of binary frames."""
    text, end = reply.decode(errors="replace"), 0
    for found in re.finditer(r'"(?:usage|usageMetadata|statistics)":\s*(?=\{)', text):
        if found.start() >= end and "usage_breakdown" not in text[end : found.start()]:
            usage, end = json.JSONDecoder().raw_decode(text, found.end())
            yield usage


def reported(reply: bytes) -> tuple[int, int] | None:
    usage = {name: value for each in usages(reply) for name, value in each.items() if value is not None}
    usage = usage.get("billed_units", usage)
    parts = [usage, *(part for part in usage.get("iterations", ()) if part["type"] != "message")]
    for inputs, outputs in FIELDS:
        if inputs.split()[0] in usage:
            taken, given = (
                sum(int(part.get(name, 0)) for part in parts for name in names.split())
                for names in (inputs, outputs)
            )
            return (taken, max(given, usage.get("total_tokens", 0) - taken)) if taken else None
    return None


def is_unchanged(recorded: bytes, sent: bytes) -> bool:
    """A stream may be asked for its usage, and a cap may move to the field that its server reads."""

    def meaning(body: bytes) -> dict[str, Any]:
        data = json.loads(body) | {"stream_options": None}
        caps = {data.pop(name, None) for name in ("max_tokens", "max_completion_tokens")}
        return data | {"cap": caps - {None}}

    return meaning(recorded) == meaning(sent)


def replay(exchange: dict[str, Any]) -> Result:
    body, reply, in_flight = exchange["request"].encode(), reply_of(exchange), []

    def answer(request: httpx.Request) -> httpx.Response:
        holds = [call.usage for live in open_store().live() for call in live.calls]
        in_flight.append((request.content, holds[0] if holds else Usage()))
        return httpx.Response(200, content=iter([reply]))

    with ROOMY.start() as run, httpx.Client(transport=httpx.MockTransport(answer)) as client:
        client.post(exchange["url"], content=body)
    (sent, held), usage, url = in_flight[0], run.outcome.usage, httpx.URL(exchange["url"])
    real = reported(reply)
    over_tokens = real is not None and (real[0] > held.input_tokens or real[1] > held.output_tokens)
    # An unpriced model has no hold in money, though its reply may state a cost.
    over_money = 0 < held.usd < usage.usd
    return Result(
        f"tape {exchange['tape']}, {url.host}{url.path}",
        held.input_tokens > 0,
        real,
        None if usage.estimated else (usage.input_tokens, usage.output_tokens),
        is_unchanged(body, sent),
        not any("no true upper bound" in warning for warning in run.outcome.warnings),
        run.outcome.hard,
        over_tokens or over_money,
    )


def measure(path: Path, most_tapes: int | None) -> list[Result]:
    tapes = defaultdict(list)
    with gzip.open(path) as lines:
        for exchange in map(json.loads, lines):
            tapes[exchange["tape"]].append(exchange)
    results = []
    for tape in list(tapes.values())[:most_tapes]:
        with ROOMY.start():
            results += map(replay, tape)
    return results


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", nargs="?", type=Path, default=RECORDINGS)
    parser.add_argument("--tapes", type=int, help="replay only the first few")
    options = parser.parse_args()
    if not options.file.is_file():
        parser.error(f"there are no recordings at {options.file}")
    logging.disable()
    results = measure(options.file, options.tapes)
    known = [each for each in results if each.recognised]
    rows = [
        ("recognised", results, lambda each: each.recognised, 0.995),
        ("sent unchanged under a roomy budget", known, lambda each: each.unchanged, 1),
        (
            "with usage, and settled to exactly that",
            [each for each in known if each.reported],
            lambda each: each.settled == each.reported,
            1,
        ),
        (
            "without usage, and marked as an estimate",
            [each for each in known if not each.reported],
            lambda each: each.settled is None,
            1,
        ),
        ("hard", known, lambda each: each.hard, 0.88),
        (
            "given a true bound, and within the hold",
            [e for e in known if e.bounded],
            lambda e: not e.past_hold,
            1,
        ),
    ]
    print("| exchanges | count | target | met |\n|---|---|---|---|")
    missed, failures = False, []
    for title, among, passes, share in rows:
        failing = [each for each in among if not passes(each)]
        passed = len(among) - len(failing)
        met = passed >= share * len(among)
        missed |= not met
        failures += [f"not {title}: {each}" for each in failing if not met]
        print(f"| {title} | {passed} of {len(among)} | {share:.1%} | {'yes' if met else 'NO'} |")
    unbounded = [each.past_hold for each in known if not each.bounded]
    print(f"\n{len(unbounded)} were declared unbounded, and {sum(unbounded)} of those passed their hold.")
    print(*failures, sep="\n")
    return missed


if __name__ == "__main__":
    sys.exit(main())
