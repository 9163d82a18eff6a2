"""A hosted agent gets its provider's own ceiling, which is held until the session is next read."""

from decimal import Decimal

import pytest

from loopbound import Budget, open_store
from loopbound.testing import Reply, verbose

ONE_CALL = Decimal("0.04")
"""A session stops after the call that reaches its ceiling."""


class AtOpenAI:
    def __init__(self, client):
        self.sessions = client.beta.agents.sessions

    def ceiling(self, cents):
        return {"spend_control": cents and {"limit": cents}}

    def start(self, **options):
        return self.sessions.create(agent={"model": "gpt-4o"}, input="Port the code.", **options)

    def send(self, name, kind="message"):
        self.sessions.events.create(name, events=[{"type": f"agent.session.input.{kind}"}])

    def stop(self, name):
        self.send(name, "cancel")


class AtAnthropic:
    def __init__(self, client):
        self.sessions = client.beta.sessions

    def ceiling(self, cents):
        return {
            "budget": cents and {"type": "limit", "max_list_cost": {"amount": str(cents), "currency": "USD"}}
        }

    def start(self, **options):
        say = [{"type": "user.message", "content": [{"type": "text", "text": "Port the code."}]}]
        return self.sessions.create(agent="agent_1", environment_id="env_1", initial_events=say, **options)

    def send(self, name, kind="message"):
        self.sessions.events.send(name, events=[{"type": f"user.{kind}"}])

    def stop(self, name):
        self.send(name, "interrupt")


@pytest.fixture(params=["gpt", "claude"])
def vendor(request):
    return (AtOpenAI if request.param == "gpt" else AtAnthropic)(request.getfixturevalue(request.param))


@pytest.fixture
def a_dime_a_turn(provider):
    provider.script = Reply("Done.", model="gpt-4o", input_tokens=20_000, output_tokens=5_000)


def ceilings(provider):
    bodies = [each.body for each in provider.other_requests if each.method == "POST"]
    at_openai = [body["spend_control"]["limit"] for body in bodies if body.get("spend_control")]
    return at_openai or [
        int(body["budget"]["max_list_cost"]["amount"]) for body in bodies if body.get("budget")
    ]


def test_runaway_sessions_share_the_bound(provider, vendor):
    provider.script = verbose(2000)

    outcome = Budget(usd=1).run(lambda: [vendor.start() for _ in range(3)])

    assert ceilings(provider) == [50, 25, 12]
    assert Decimal("0.87") <= provider.bill.usd < 1
    assert (outcome.usage.usd, outcome.usage.model_calls, outcome.hard) == (Decimal("0.87"), 3, False)


@pytest.mark.parametrize(("own", "sent"), [(20, 20), (90, 90), (500, 50)])
def test_the_callers_own_ceiling_stays_if_it_fits(provider, vendor, own, sent):
    outcome = Budget(usd=1).run(lambda: vendor.start(**vendor.ceiling(own)))

    assert (ceilings(provider), outcome.usage.usd * 100) == ([sent], sent)


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("budget", [Budget(usd=2), Budget()], ids=["usd", "defaults"])
def test_each_read_settles_it_and_each_message_holds_it_again(
    provider, vendor, a_dime_a_turn, budget, streams
):
    read = (lambda name: list(vendor.sessions.events.stream(name))) if streams else vendor.sessions.retrieve
    has_ceiling, used = budget.usd == 2, []

    with budget.start() as run:
        name = vendor.start().id
        for _ in range(2):
            read(name)
            used.append(run.usage.usd)
            vendor.send(name)
            used.append(run.usage.usd)
        read(name)

    assert ceilings(provider) == [100] * has_ceiling
    assert [float(each) for each in used] == ([0.1, 1, 0.2, 1] if has_ceiling else [0.1, 0.1, 0.2, 0.2])
    assert (run.outcome.usage.usd, run.outcome.usage.tokens) == (provider.bill.usd, provider.bill.tokens)
    assert (run.outcome.status, run.outcome.usage.model_calls) == ("complete", 3)


def test_a_session_that_is_started_as_a_stream_can_be_sent_more_while_it_is_open(
    provider, gpt, a_dime_a_turn
):
    vendor = AtOpenAI(gpt)

    def work():
        with vendor.start(stream=True) as events:
            name = next(events).session.id
            vendor.send(name, "tool_result")
            return [event.type for event in events]

    outcome = Budget(usd=2).run(work)

    assert (outcome.value, outcome.usage.usd) == (["agent.session.idle"], Decimal("0.10"))


def test_a_session_that_our_ceiling_cut_short_stops_the_run(provider, vendor):
    provider.script = verbose(2000)

    outcome = Budget(usd=1).run(lambda: vendor.sessions.retrieve(vendor.start().id))

    assert (outcome.stop.bound, outcome.usage.usd) == ("usd", provider.bill.usd // Decimal("0.01") / 100)
    assert "ceiling of $0.50" in outcome.stop.detail
    assert provider.bill.usd < Decimal("0.50") + ONE_CALL


def test_removing_the_ceiling_takes_only_what_is_left(provider, vendor):
    def work():
        vendor.sessions.update(vendor.start(**vendor.ceiling(20)).id, **vendor.ceiling(None))

    Budget(usd=1).run(work)

    assert ceilings(provider) == [20, 60]


def test_a_later_run_of_the_tenant_pays_for_what_it_wakes(provider, vendor, a_dime_a_turn, tmp_path):
    budget = Budget(tenant_usd=1, store=f"sqlite:///{tmp_path}/store.db")
    name = budget.run(vendor.start, tenant="acme").value.id
    budget.run(lambda: vendor.sessions.retrieve(name), tenant="acme")

    too_poor = Budget(usd=0.3, store=budget.store).run(lambda: vendor.send(name))
    later = budget.run(lambda: [vendor.send(name), vendor.sessions.retrieve(name)], tenant="acme")

    assert (too_poor.stop.bound, later.usage.usd) == ("usd", Decimal("0.10"))
    assert open_store(budget.store).tenants()[0].spent.usd == provider.bill.usd == Decimal("0.20")


def test_a_session_with_no_known_ceiling_cannot_be_woken_but_can_be_stopped(provider, vendor):
    name = vendor.start().id

    woken = Budget(usd=1).run(lambda: vendor.send(name))
    stopped = Budget(usd=1, model_calls=0).run(lambda: vendor.stop(name))

    assert (woken.stop.bound, stopped.status, provider.bill.calls) == ("unpriced", "complete", 1)
