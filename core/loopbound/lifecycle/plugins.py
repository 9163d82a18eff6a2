"""The optional features, in the order in which they see a call."""

from loopbound.calls.plugin import Plugin
from loopbound.features.alerts import Alerts
from loopbound.features.approval import Approval
from loopbound.features.backstops import Backstops
from loopbound.features.breaker import Breakers
from loopbound.features.cheaper import Cheaper
from loopbound.features.context_limit import ContextLimit
from loopbound.features.diagnosis.plugin import Diagnose
from loopbound.features.escalation import Escalation
from loopbound.features.gateway_caps import GatewayCaps
from loopbound.features.idle_rules.plugin import IdleRules
from loopbound.features.loops.watch import Loops
from loopbound.features.notes.plugin import Notes
from loopbound.features.rates.plugin import RateLimits
from loopbound.features.refuse import Refuse
from loopbound.features.reserve import Reserve
from loopbound.features.shadow import Shadow
from loopbound.features.token_counter import TokenCounter
from loopbound.features.verify import ToolVerifier
from loopbound.features.wrap_up.answer_room import AnswerRoom
from loopbound.features.wrap_up.last_call import WrapUp
from loopbound.features.wrap_up.shorten import ShortenResults
from loopbound.state.run import RunState

PLUGINS: list[type[Plugin]] = [
    Escalation,
    Reserve,
    GatewayCaps,
    WrapUp,
    Loops,
    Cheaper,
    Notes,
    TokenCounter,
    ContextLimit,  # this and the next come after all that change a request's size
    AnswerRoom,
    ShortenResults,
    Shadow,
    Backstops,
    IdleRules,
    Approval,
    Refuse,
    Diagnose,
    Alerts,
    Breakers,
    ToolVerifier,
    RateLimits,  # last, so that a call leaves as soon as it has its turn
]


def plugins_for(run: RunState) -> tuple[Plugin, ...]:
    """Those that its budget wants, and those of the runs above it."""
    outer: tuple[Plugin, ...] = run.parent.plugins if run.parent else ()
    plugins: list[Plugin] = []
    for kind in PLUGINS:
        if is_wanted := kind.is_wanted(run):
            plugins.append(kind(run))
        if outer and not (is_wanted and kind.replaces_outer):
            plugins += [each for each in outer if type(each) is kind]
    return tuple(plugins)
