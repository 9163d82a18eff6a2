"""What happens when a run's time is up."""

from functools import partial

from loopbound.runtime import report
from loopbound.runtime.actions import broke, resolve
from loopbound.runtime.breach import out_of_time
from loopbound.runtime.effects import Steps, drive
from loopbound.runtime.live import Live
from loopbound.runtime.refusal import Refused
from loopbound.runtime.watchdog import Watchdog, spawn


def _check(run: Live) -> None:
    """On the watchdog's thread, so whatever runs a user's code gets a thread of its own."""
    limit = run.bounds.limit.get("seconds")
    if limit is None or run.aborted:
        return
    used = round(run.clock.elapsed() * 1000)
    if used >= limit * report.NEARLY and run.is_heard and run.first("nearly out of time"):
        spawn(partial(report.note_if_nearly_used, run, "seconds", "seconds", used, limit), "event")
    if used < limit or (action := run.bounds.action("seconds")) == "warn":
        return
    if action != "escalate" or run.latched:
        run.abort(out_of_time(run).stop)
    elif run.first(f"asked for time:{limit}"):
        spawn(partial(drive, ask_for_time(run)), "approver")


def ask_for_time(run: Live) -> Steps[None]:
    """Afterwards the run has time left, or is stopped."""
    try:
        while not run.latched:
            since = run.tree.decisions
            if run.seconds_left() > 0:
                return
            yield from resolve(out_of_time(run), since)
    except Refused:
        pass
    except Exception as error:
        broke(run, "more time could not be asked for", error)


watchdog = Watchdog(_check)
