"""A bound that a call would pass, and the words for it."""

from loopbound.state.bounds import as_figure
from loopbound.state.run import RunState
from loopbound.stores.ledger import Kill
from loopbound.values.amounts import dollars, to_usd
from loopbound.values.outcome import Stop
from loopbound.values.text import described

_NOUNS = {"usd": "", "seconds": " s"}


class Breach(Exception):
    """`grant` names what would clear it: a field of `Grant`, "field@account", or a go-ahead.

    `amount` is what a plain yes adds to that grant.
    """

    def __init__(self, run: RunState, stop: Stop, grant: str = "", amount: int = 1) -> None:
        self.run, self.stop, self.grant, self.amount = run, stop, grant, amount


def _number(field: str, units: int) -> str:
    if field == "usd":
        return dollars(to_usd(units))
    return f"{round(units / 1000, 2):g}" if field == "seconds" else f"{units:,}"


def quantity(field: str, units: int) -> str:
    return _number(field, units) + _NOUNS.get(field, " " + field.replace("_", " "))


def share(field: str, used: int, limit: int) -> str:
    return f"{_number(field, used)} of {quantity(field, limit)}"


def fitting(run: RunState, to_raise_it: str) -> str:
    """The advice for a stop. Raising the bound helps only a run that was making progress."""
    return (run.work.explainer and run.work.explainer.advice()) or to_raise_it


def used_up(run: RunState, field: str, used: int, why: str = "") -> Breach:
    """One of a run's own numeric bounds."""
    limit = run.bounds.limit[field]
    advice = f"Raise Budget({field}=...) if the task needs more."
    if run.bounds.is_default(field):
        advice = f"That is the default: set Budget({field}=...) if the task needs more."
    advice = fitting(run, advice)
    detail = f"Stopped after {share(field, used, limit)}{why}. {advice}"
    figures = as_figure(field, limit), as_figure(field, used)
    stop = Stop(bound=field, limit=figures[0], used=figures[1], detail=detail, advice=advice)
    return Breach(run, stop, field, run.bounds.base[field])


def out_of_time(run: RunState, why: str = "") -> Breach:
    return used_up(run, "seconds", round(run.clock.elapsed() * 1000), why)


def fault(what: str, error: BaseException) -> Stop:
    return Stop(bound="fault", detail=f"Stopped because {what}: {described(error)}")


def killed(kill: Kill) -> Stop:
    what = f'because "{kill.key}" was frozen' if kill.key else "from outside"
    return Stop(bound="killed", detail=f"Stopped {what}: {kill.reason}")
