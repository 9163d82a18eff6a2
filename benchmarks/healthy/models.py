"""How the scripted model behaves. A reply depends only on its request, so every guard meets the same ones."""

import math
import random
import re

from loopbound.testing import Reply, ToolCall

LATENCY, TOKENS_PER_SECOND = 0.5, 1_500


def lengths(count, mean, seed):
    """Log-normal reply lengths in tokens, scaled to this mean, so that every seed costs about the same."""
    draw = random.Random(seed)
    drawn = [draw.lognormvariate(0, 0.9) for _ in range(count)]
    scale = mean * count / math.fsum(drawn)
    return [round(each * scale) for each in drawn]


def question(number, words=100):
    return f"Question {number}. " + "word " * words


def model(tokens, tool_turns=0, speed=1):
    """Reads `tool_turns` files, then answers. Question n's first reply thinks for `tokens[n]` tokens."""

    def script(request):
        number = int(re.search(r"Question (\d+)", request.text)[1]) + request.tool_turns
        thought = tokens[number % len(tokens)]
        delay = LATENCY + min(thought, request.cap or thought) / TOKENS_PER_SECOND / speed
        if request.tool_turns < tool_turns:
            call = ToolCall("read_file", {"name": f"part{number}.txt"})
            return Reply(calls=[call], reasoning_tokens=thought, delay=delay)
        return Reply(f"This is the whole of answer {number}.", reasoning_tokens=thought, delay=delay)

    return script


def read_file(name: str) -> str:
    return " ".join(f"Line {line} of {name}." for line in range(80))


def second_request_times_out(then):
    gateway_timeout = Reply(status=504, delay=LATENCY, headers={"retry-after-ms": "100"})
    return lambda request: gateway_timeout if request.number == 2 else then(request)


def counts_caps_a_minute(limit, then):
    """OpenAI's rule: a request counts as the larger of its cap and its size. The row takes under a minute."""
    used = []

    def script(request):
        asked = max(request.cap or 0, len(request.text) // 4)
        if sum(used) + asked > limit:
            figures = f"Limit {limit}, Used {sum(used)}, Requested {asked}"
            return Reply(f"Rate limit reached on tokens per min (TPM): {figures}.", status=429)
        used.append(asked)
        return then(request)

    return script


def writes_slowly(request):
    return Reply("word " * 200, delay=LATENCY, drip=0.25, chunks=20)


def answers_at_once(request):
    return Reply("Yes.", output_tokens=300)
