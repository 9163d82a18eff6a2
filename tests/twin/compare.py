"""How a run under a budget differs from its twin, apart from the additions that the manual names."""

import json
import re
from collections import Counter

CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens")
COUNTING = ("/input_tokens", "/count_tokens", ":countTokens")
IDS = re.compile(r"(?<![\d.])0\d{5}(?!\d)|[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")
ECHOED_CAP = re.compile(r'"max_output_tokens": \d+, ')
NOTICE = "You are repeating yourself. Tool 'fetch' gave the same error 6 times"
"""What the model is told in an audit."""


def as_text(value):
    return IDS.sub("ID", json.dumps(value, sort_keys=True, default=repr))


def without_additions(request):
    """A request as text, less its output caps, its asking for a stream's usage, and a loop notice."""
    body = {name: value for name, value in request.body.items() if name not in CAPS}
    for name, added in (
        ("generationConfig", CAPS),
        ("stream_options", ["include_usage"]),
        ("thinking", ["budget_tokens"]),
    ):
        if rest := {key: value for key, value in (body.pop(name, None) or {}).items() if key not in added}:
            body[name] = rest
    for name in {"messages", "input", "contents"} & set(body):
        body[name] = [turn for turn in body[name] if NOTICE not in json.dumps(turn)]
    headers = {name: value for name, value in request.headers.items() if name != "content-length"}
    return as_text([request.path, body, headers])


def unmatched(what, alone, bounded):
    """Compare two collections of texts, in any order."""
    alone, bounded = Counter(alone), Counter(bounded)
    lost, gained = alone - bounded, bounded - alone
    if lost or gained:
        before, after = next(iter(lost), ""), next(iter(gained), "")
        start = max(next((at for at, each in enumerate(before) if after[at : at + 1] != each), 0) - 80, 0)
        yield (
            f"{what}: {lost.total()} only alone, {gained.total()} only under the budget\n"
            f"  alone:   {before[start : start + 400]}\n  bounded: {after[start : start + 400]}"
        )


def results(alone, bounded):
    def shown(result, like):
        if not isinstance(result, Exception):
            return ECHOED_CAP.sub("", as_text(result))
        # The error for a framework's own limit is of a subclass, which is a BudgetExceeded too.
        kind = type(like) if isinstance(like, Exception) and isinstance(result, type(like)) else type(result)
        return as_text([kind.__name__, str(result)])

    for job in {*alone.results, *bounded.results}:
        before, after = alone.results.get(job, []), bounded.results.get(job, [])
        yield from unmatched(
            f"the result of job {job}",
            [shown(each, each) for each in before],
            [shown(each, like) for each, like in zip(after, before + [None] * 2, strict=False)],
        )


def requests(alone, bounded):
    before = [(without_additions(each), each.cap) for each in alone.requests]
    caps, after = dict(before), []
    for request in bounded.requests:
        text = without_additions(request)
        if (own := caps.get(text)) and not (request.cap and request.cap <= own):
            yield f"a request's own cap of {own} became {request.cap}"
        # A plain reply that reaches the working cap is asked for again.
        if request.stream or request.cap == own or request not in bounded.model.cut:
            after.append(text)
    yield from unmatched("requests", [text for text, _ in before], after)
    others = (
        [without_additions(each) for each in trace.others if not each.path.endswith(COUNTING)]
        for trace in (alone, bounded)
    )
    yield from unmatched("other requests", *others)


def outcomes(bounded, driver):
    has_limit = any(map(driver.has_own_limit, bounded.model.jobs.values()))
    for outcome in bounded.outcomes:
        if outcome.stop and not (has_limit and outcome.stop.bound == "framework_limit"):
            yield f"a stop: {outcome.stop.detail}"
    counted = sum(outcome.usage.model_calls for outcome in bounded.outcomes)
    if counted != bounded.bill.calls:
        yield f"{counted} model calls were counted, and {bounded.bill.calls} billed"


def differences(alone, bounded, driver):
    return [
        *outcomes(bounded, driver),
        *results(alone, bounded),
        *requests(alone, bounded),
        *unmatched("the program's own posts", map(as_text, alone.posts), map(as_text, bounded.posts)),
        *unmatched("where tools ran", map(as_text, alone.places), map(as_text, bounded.places)),
    ]
