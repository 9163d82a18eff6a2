import os
import time
from concurrent.futures import ThreadPoolExecutor

from loopbound import Cap, ToolRule, wait_for_answer
from loopbound.testing import hangs


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_stop_ends_a_run_that_is_stuck_in_a_call(cli, work):
    work.provider.script = hangs()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(work, 5, run_id="stuck", seconds=60)
        until(lambda: work.provider.bill.calls)
        assert cli.json("runs")[0]["status"] == "running"
        assert [step["state"] for step in cli.json("show", "stuck")["steps"]] == ["open"]

        assert cli.json("stop", "stuck", "--reason", "paged") == {"run_id": "stuck", "stopped": True}

    assert running.result().stop.bound == "killed" and "paged" in running.result().stop.detail
    assert work.provider.bill.calls == 1


def test_approve_lets_a_waiting_run_spend_what_was_granted_and_deny_ends_it(cli, work):
    work(0)
    with ThreadPoolExecutor() as pool:
        asks = {"model_calls": 1, "on_limit": "escalate", "approver": wait_for_answer(30)}
        running = pool.submit(work, 9, run_id="asks", tenant="acme", **asks)
        until(lambda: cli.json("approvals"))
        [first] = cli.json("approvals", "--tenant", "acme")
        assert cli.json("approvals", "--tenant", "globex") == []

        assert "grant model_calls=" in cli.refuses("approve", "asks", "--redirect", "Be brief.")
        assert cli("approve", "asks", "--grant", "model_calls=3", "--redirect", "Be brief.").status == 0
        until(lambda: cli.json("approvals"))
        assert "different question" in cli.refuses("approve", "asks", "--question", first["id"])
        assert cli("deny", "asks", "--reason", "enough").status == 0

    assert running.result().status == "incomplete" and "enough" in running.result().stop.detail
    assert work.provider.bill.calls == 4 and "Be brief." in work.provider.requests[1].text


def test_an_approval_that_would_end_the_run_is_refused_whatever_the_bound(cli, work):
    work(2, caps=[Cap("chat", model_calls=1)], on_limit="escalate", run_id="capped")

    assert "grant model_calls=" in cli.refuses("approve", "capped", "--grant", "usd=1")
    assert cli("approve", "capped", "--grant", "model_calls=1").status == 0
    assert work(1, caps=[Cap("chat", model_calls=1)], run_id="capped").status == "complete"


def test_an_answer_to_a_paused_run_counts_when_it_is_started_again(cli, work):
    options = {"tool": "refund", "tools": {"refund": ToolRule(approve=True)}, "run_id": "refund"}
    assert work(**options).status == "paused"

    assert "started again" in cli("approve", "refund").out

    assert work(**options).tools == {"refund": 1}


def test_a_tenant_is_frozen_and_capped_from_the_command(cli, work):
    work(tenant="acme", tenant_usd=1)

    cli("tenants", "freeze", "acme", "--reason", "unpaid")
    assert work(tenant="acme").stop.bound == "killed" and "frozen: unpaid" in cli("tenants").out
    cli("tenants", "unfreeze", "acme")
    cli("tenants", "cap", "acme", "$0.004")
    assert work(tenant="acme", tenant_usd=1).stop.bound == "tenant_usd"
    [acme] = cli.json("tenants")
    assert (acme["cap"], acme["spent"]["usd"], work.provider.bill.calls) == ("0.004", "0.0035", 1)
    cli("tenants", "clear-cap", "acme")
    assert work(tenant="acme", tenant_usd=1).status == "complete"
    assert "check its spelling" in cli("tenants", "freeze", "acne").out


def test_of_many_tenants_the_frozen_and_the_dearest_are_listed(cli, work):
    for tenant, calls in {"a": 1, "b": 2, "c": 3, "d": 0}.items():
        work(calls, tenant=tenant)
    cli("tenants", "freeze", "d")

    assert [each["tenant"] for each in cli.json("tenants")] == ["a", "b", "c", "d"]
    assert [each["tenant"] for each in cli.json("tenants", "--limit", 2)] == ["d", "c"]
    assert [line.split()[0] for line in cli("tenants", "--limit", 2).out.splitlines()[1:]] == [
        "d",
        "c",
        "These",
    ]


def test_prune_forgets_old_runs_and_keeps_the_balance(cli, work):
    work(tenant="acme")

    assert cli.json("prune", "--before", "1d")["pruned"] == 0
    assert cli.json("prune", "--before", "0s")["pruned"] == 1
    assert cli.json("runs") == [] and cli.json("tenants")[0]["spent"]["usd"] == "0.0035"


def test_the_commands_work_on_postgres(cli, work, postgres, monkeypatch):
    monkeypatch.setenv("LOOPBOUND_STORE", postgres.new_url())
    assert "PostgreSQL" in cli.refuses("runs")
    assert (
        postgres.sql("SELECT 1 FROM pg_class WHERE relname LIKE 'loopbound%'", os.environ["LOOPBOUND_STORE"])
        == []
    )
    work(3, name="support", tenant="acme", model_calls=2, run_id="cut")
    for run_id in ("yes", "no", "stop"):
        work(tool="refund", tools={"refund": ToolRule(approve=True)}, run_id=run_id)

    assert len(cli.json("runs")) == 4 and len(cli.json("approvals")) == 3
    assert cli.json("show", "cut")["spend_by"]["model"]["gpt-4o"]["usd"] == "0.0070"
    assert cli.json("suggest")["names"]["support"]["limits"]["model_calls"] == 6
    assert cli.json("check", status=1)["passed"] is False
    assert cli.json("report", "--html", "r.html")["spend"]["runs"] == 4
    for command in ("approve yes", "deny no", "stop stop", "tenants freeze acme", "tenants unconfirmed"):
        assert cli(*command.split()).status == 0, command
    assert cli.json("tenants")[0]["frozen"] and cli.json("approvals") == []
    assert cli.json("prune", "--before", "0s")["pruned"] == 2
