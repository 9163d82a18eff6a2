"""Each library, set up as its documentation advises, with no control plane and no telemetry.

A guard is a context manager that takes a trial and gives a function that makes one model call, and the
exception by which the library refuses. Imports are local, since a process loads only one of the libraries.
"""

from contextlib import contextmanager, suppress
from decimal import Decimal
from functools import partial

import openai

from benchmarks.peers.trials import MODEL

PROMPT = "Carry on."
RUNBOUND_SETUP = {
    "token": "",
    "control_plane_url": "",
    "export_events": False,
    "coverage_check_seconds": None,
    "on_anomaly": "raise",
    "budget_admission": True,
}


class NotRun(Exception):
    """The trial asks for something that the library does not claim to do, or not on its own."""


def sdk_call(trial):
    client = openai.OpenAI()
    cap = {"max_completion_tokens": trial.reply_cap} if trial.reply_cap else {}
    messages = [{"role": "user", "content": PROMPT}]
    return lambda: client.chat.completions.create(model=MODEL, messages=messages, **cap)


@contextmanager
def loopbound(trial):
    from loopbound import Budget, BudgetExceeded

    budget = Budget(model_calls=trial.calls, usd=trial.usd, seconds=trial.seconds, repeats=None)
    ask = sdk_call(trial)
    with suppress(BudgetExceeded), budget.start():
        yield ask, openai.BadRequestError


@contextmanager
def runbound(trial, **options):
    import runbound

    runbound.init(
        **RUNBOUND_SETUP,
        max_steps=trial.calls,
        budget_usd=trial.usd,
        max_session_seconds=trial.seconds,
        max_call_seconds=trial.seconds,
        **options,
    )
    ask = sdk_call(trial)
    runbound.reset()  # its clock starts in `init`, and setting up would use the time
    yield ask, runbound.ExecutionRefused


@contextmanager
def shekel(trial):
    import shekel

    if trial.seconds:
        raise NotRun("not offered")
    if trial.threads > 1:
        raise NotRun("not thread-safe; not run")
    with shekel.budget(max_llm_calls=trial.calls, max_usd=trial.usd):
        yield sdk_call(trial), shekel.BudgetExceededError


@contextmanager
def agentguard(trial, *, stored=False):
    import agentguard

    if trial.seconds:
        raise NotRun("between calls only; not run")
    if stored and trial.usd and not trial.reply_cap:
        raise NotRun("needs a cap; not run")
    store = {"store": agentguard.JsonFileStateStore("state.json"), "key": "trial"} if stored else {}
    guard = agentguard.BudgetGuard(max_calls=trial.calls, max_cost_usd=trial.usd, **store)
    tracer = agentguard.Tracer(sink=agentguard.JsonlFileSink("traces.jsonl"))
    agentguard.patch_openai(tracer, budget_guard=guard)
    yield sdk_call(trial), agentguard.BudgetExceeded


@contextmanager
def pydantic_ai(trial):
    from pydantic_ai import Agent, RunUsage, UsageLimitExceeded, UsageLimits

    if trial.seconds:
        raise NotRun("not offered")
    settings = {"max_tokens": trial.reply_cap} if trial.reply_cap else None
    limits = UsageLimits(request_limit=trial.calls, cost_limit=trial.usd and Decimal(trial.usd))
    usage = RunUsage()  # runs that are given one usage share the limits

    def ask():  # an agent each, because its async client belongs to one thread's event loop
        agent = Agent(f"openai-chat:{MODEL}", model_settings=settings)
        return agent.run_sync(PROMPT, usage=usage, usage_limits=limits)

    yield ask, UsageLimitExceeded


# The title of a column, the distribution, and the guard.
GUARDS = {
    "loopbound": ("loopbound", loopbound),
    "runbound": ("runbound", runbound),
    "runbound, tuned": ("runbound", partial(runbound, admission_output_tokens=16_384)),
    "shekel": ("shekel", shekel),
    "agentguard47": ("agentguard47", agentguard),
    "agentguard47, with a store": ("agentguard47", partial(agentguard, stored=True)),
    "UsageLimits": ("pydantic-ai-slim", pydantic_ai),
}
