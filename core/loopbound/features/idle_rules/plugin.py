"""Report a rule that matches no tool, and ask before a tool runs whose `approve` rule is misspelt."""

from loopbound.calls.hooks import Hooks
from loopbound.calls.model_call import ModelCall
from loopbound.calls.plugin import Plugin
from loopbound.calls.tool_call import ToolCall
from loopbound.features.idle_rules.names import is_misspelling, nearest, offered_by
from loopbound.state import events
from loopbound.state.run import RunState
from loopbound.values.prompt import Reply
from loopbound.values.tools import ToolRule


class IdleRules(Plugin):
    """A later agent may offer a tool that the first does not, so an unused rule is reported at the end."""

    _last_setup: object = None
    _governs_tools = _has_offers = False

    def __init__(self, run: RunState) -> None:
        self.run, self._rules = run, {name: rule for name, rule in run.budget.tools.items() if name != "*"}
        self._seen: set[str] = set()
        """The tools that have been offered or called."""
        self.asked_for: set[str] = set()
        self._answered: set[str] = set()

    @staticmethod
    def is_wanted(run: RunState) -> bool:
        return bool(run.budget.tools)

    def for_model(self, call: ModelCall) -> Hooks[ModelCall] | None:
        if not call.given:
            return None
        if (setup := call.prompt.setup) != self._last_setup:
            offered = offered_by(setup)
            self._last_setup, self._seen = setup, self._seen | offered
            self._has_offers |= bool(offered)
        if self._governs_tools:
            return None
        if self.asked_for and call.given.results():
            self._answered = self._answered | self.asked_for
        return _NoteAsked(call, self)

    def for_tool(self, call: ToolCall) -> None:
        self._governs_tools, self._seen = True, self._seen | {call.name}
        for name, rule in () if call.name in self._rules else self._rules.items():
            if rule.approve and name not in self._seen and is_misspelling(name, call.name):
                at = call.run.chain.index(self.run)
                call.rules[at] = call.rules[at].model_copy(update={"approve": True})
                self._report(name, f'It is taken to mean "{call.name}", which therefore needs approval.')

    def on_end(self) -> None:
        for name in sorted(self._rules.keys() - self._seen) if self._seen else ():
            self._report(name, f'The nearest name is "{nearest(name, self._seen)}".')
        for name in () if self._governs_tools else sorted(self._answered):
            if _restricts(self.run.bounds.tool_rule(name)):
                text = (
                    f'Tool "{name}" ran outside its rule, as loopbound never saw it. Wrap it in bounded_tool.'
                )
                events.warn(self.run, f"tools:ungoverned:{name}", text, aloud=True)

    def _report(self, name: str, advice: str) -> None:
        text = f'The rule for "{name}" matches none of the tools that this run was offered. {advice}'
        is_slip = any(is_misspelling(name, tool) for tool in self._seen - self._rules.keys())
        if is_slip or self._has_offers:  # with no list of tools, it may just not have been called
            events.warn(self.run, f"tools:idle:{name}", text, aloud=is_slip)


def _restricts(rule: ToolRule) -> bool:
    """Loop detection heeds `polling` without `bounded_tool`."""
    return bool(rule.approve or rule.breaker or rule.usd or rule.calls is not None)


class _NoteAsked(Hooks[ModelCall]):
    def __init__(self, call: ModelCall, plugin: IdleRules) -> None:
        self.call, self._plugin = call, plugin

    def on_reply(self, reply: Reply) -> None:
        self._plugin.asked_for = self._plugin.asked_for | {each.name for each in reply.calls}
