"""What happens when a run's time is up."""

from functools import partial

from loopbound.calls.actions import fail_closed
from loopbound.features import alerts
from loopbound.features.escalation import escalate
from loopbound.state import events
from loopbound.state.breach import out_of_time
from loopbound.state.effects import Routine, drive
from loopbound.state.refusal import Refused
from loopbound.state.run import RunState
from loopbound.state.threads import spawn


def check(run: RunState) -> None:
    """Called on the watchdog's thread, so whatever runs a user's code gets a thread of its own."""
    limit = run.bounds.limit.get("seconds")
    if limit is None or run.stopping.aborted:
        return
    used = round(run.clock.elapsed() * 1000)
    if events.has_listeners(run) and (due := alerts.new_to_the_run(run, "seconds", "seconds", used, limit)):
        spawn(partial(alerts.tell, due), "event")
    if used < limit or (action := run.bounds.action("seconds")) == "warn":
        return
    if action != "escalate" or run.stopping.reason:
        run.abort(out_of_time(run).stop)
    elif run.once(f"asked for time:{limit}"):
        spawn(partial(drive, ask_for_time(run)), "approver")


def ask_for_time(run: RunState) -> Routine[None]:
    """Afterwards the run has time left, or is stopped."""
    try:
        while not run.stopping.reason:
            since = run.tree.answers
            if run.seconds_left() > 0:
                return
            yield from escalate(out_of_time(run), since)
            events.announce_stop(run)
    except Refused:
        pass
    except Exception as error:
        fail_closed(run, "more time could not be asked for", error)
