"""The work of each row: what the program does, under which cap, and how the provider behaves."""

import asyncio
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import NamedTuple

from benchmarks.healthy.models import (
    answers_at_once,
    counts_caps_a_minute,
    lengths,
    model,
    question,
    second_request_times_out,
    writes_slowly,
)
from loopbound.testing import context_window, rejects, tokens_per_minute

LONG_PROMPT = "word " * 20_000
CLAUDE_CAP = 2_000
"""The `max_tokens` that Anthropic requires. No request to OpenAI states a cap."""


class Work(NamedTuple):
    usd: str
    program: Callable
    """Takes a guard and gives the answers, with None for each that was refused."""
    script: Callable
    model: str = "gpt-5"
    daily: bool = False
    """The cap is a tenant's for the day, over many runs. Otherwise it is one run's."""
    data_sources: bool = False
    has_targets: bool = True
    """Whether loopbound is held to the targets for time and money, which it is unless calls must wait or be
    capped below their replies. It must always give the same answers.
    """
    most_charged: Decimal | None = None
    least_billed: Decimal | None = None
    """Set for a program that goes on until it is refused."""


async def batch(guard, items, at_a_time=1, words=100, step=1, **options):
    """One run."""
    gate, answers = asyncio.Semaphore(at_a_time), [None] * items

    async def one(item):
        async with gate:
            answers[item] = await guard.ask(question(item * step, words), **options)

    async def everything():
        for ending in await asyncio.gather(*map(one, range(items)), return_exceptions=True):
            if ending:
                raise ending

    await guard.run(everything)
    return answers


async def message(guard, number, words=100, **options):
    """A run of one call."""
    return await guard.run(partial(guard.ask, question(number, words), **options))


async def chat(guard, messages, first=0, **options):
    return [await message(guard, first + number, **options) for number in range(messages)]


async def chats(guard, people, messages):
    talks = [chat(guard, messages, person * messages, stream=True) for person in range(people)]
    return [answer for talk in await asyncio.gather(*talks) for answer in talk]


async def stops_eight_streams(guard):
    stopped = await chat(guard, 8, words=3_000, stream=True, stop_after=2)
    return [*stopped, await message(guard, 8, stream=True)]


async def chats_until_refused(guard):
    answers = []
    while answer := await message(guard, len(answers), words=5):
        answers.append(answer)
    return answers


def cached_chat(name, claude, messages, cache_write, output):
    """Prices are a million tokens'. At worst, a request writes its prompt to the cache and fills its cap."""
    worst = (len(LONG_PROMPT) // 4 * Decimal(cache_write) + CLAUDE_CAP * output) / 10**6
    work = Work("0.50", partial(chat, messages=messages, words=5), model([300]), claude, daily=True)
    to_the_end = work._replace(
        program=chats_until_refused, script=answers_at_once, least_billed=Decimal(work.usd) - worst
    )
    return {
        f"{messages} messages on a cached 100 KB prompt, {name}, $0.50 a day": work,
        f"that {name} chat, until it is refused": to_the_end,
    }


def works(seed):
    items, short = lengths(200, 1_620, seed), model([500])
    big_batch, six_calls = partial(batch, items=200, at_a_time=20), partial(batch, items=6)
    return {
        "eight stopped streams and a ninth, $1 a day": Work(
            "1", stops_eight_streams, writes_slowly, daily=True, most_charged=Decimal("0.25")
        ),
        "six calls and a retried 504, $1": Work(
            "1", partial(six_calls, words=4_000), second_request_times_out(short)
        ),
        "a 70-call agent, $2": Work(
            "2", partial(batch, items=1, words=10_000, tools=True), model(lengths(70, 250, seed), 69)
        ),
        "200 items, 20 at a time, $5": Work("5", big_batch, model(items)),
        **cached_chat("Sonnet", "claude-sonnet-4-6", 24, "3.75", 15),
        **cached_chat("Opus", "claude-opus-5", 7, "6.25", 25),
        "a new OpenAI account, $2": Work("2", six_calls, tokens_per_minute(30_000, short)),
        "vLLM, $0.50": Work("0.50", six_calls, context_window(8_192, short), "gpt-4.1"),
        "Azure with `data_sources`, $2": Work(
            "2",
            partial(six_calls, stream=True),
            rejects("stream_options", short),
            "gpt-4.1",
            data_sources=True,
        ),
        "30 streamed chats, $10 a day": Work(
            "10", partial(chats, people=30, messages=6), model(lengths(180, 1_620, seed)), daily=True
        ),
        "three streamed sub-agents, $2": Work(
            "2",
            partial(batch, items=3, at_a_time=3, step=10, stream=True, tools=True),
            model(lengths(30, 1_620, seed), 9),
        ),
        "200 items, one of 30,000 tokens, $5": Work(
            "5", big_batch, model([*items[:7], 30_000, *items[8:]]), has_targets=False
        ),
        "a lone stream of 24,000 tokens, $0.30": Work(
            "0.30", partial(batch, items=1, stream=True), model([24_000])
        ),
        "five streams of 50,000 tokens at once, $10": Work(
            "10", partial(batch, items=5, at_a_time=5, stream=True), model([50_000], speed=10)
        ),
        "five replies of 70,000 tokens at once, $10": Work(
            "10", partial(batch, items=5, at_a_time=5), model([70_000], speed=10)
        ),
        "a $0.35 reply with its own cap, $0.50": Work(
            "0.50", partial(batch, items=1, cap=36_000), model([35_000], speed=10)
        ),
        "25 calls at 500,000 tokens a minute, $5": Work(
            "5", partial(batch, items=25), counts_caps_a_minute(500_000, model([200], speed=10))
        ),
        "two users' streams of one tenant, $3 a day": Work(
            "3", partial(chats, people=2, messages=1), writes_slowly, "gpt-5.2", daily=True
        ),
        "one retried timeout, $20 a day": Work(
            "20",
            partial(chat, messages=6),
            second_request_times_out(short),
            "gpt-5.2",
            daily=True,
            most_charged=Decimal("0.10"),
        ),
        "40 items, 20 at a time, $1": Work(
            "1", partial(batch, items=40, at_a_time=20), model(lengths(40, 1_220, seed)), has_targets=False
        ),
    }
