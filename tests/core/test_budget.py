"""A budget refuses bad input by name, and survives being saved."""

import pickle
from decimal import Decimal, localcontext

import pytest

from loopbound import Budget, BudgetExceeded, Cap, Decision, Outcome, Price, Repeats, ToolRule, current_run
from loopbound.testing import never_parses
from tests.core.agents import ask, forever

BOUNDS = [
    "model_calls",
    "tokens",
    "input_tokens",
    "output_tokens",
    "seconds",
    "usd",
    "tenant_usd",
    "tool_calls",
]


@pytest.mark.parametrize("field", BOUNDS)
@pytest.mark.parametrize("value", [-1, float("nan"), float("inf"), True, "many", 10**30])
def test_a_bad_limit_names_its_field(field, value):
    with pytest.raises(ValueError, match=field):
        Budget(**{field: value})


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"modle_calls": 10}, "modle_calls"),
        ({"on_limit": "halt"}, "on_limit"),
        ({"on_limit": {"token": "stop"}}, "'token' is not a bound"),
        ({"on_limit": {"context_tokens": "wrap_up"}}, "context_tokens cannot wrap_up"),
        ({"tools": {"search": {"call": 1}}}, "tools.search.call"),
        ({"verify_at": {"tool"}}, "needs a verifier"),
        ({"name": "a\0b"}, "name"),
    ],
)
def test_a_misspelling_is_named(fields, named):
    with pytest.raises(ValueError, match=named):
        Budget(**fields)


def test_a_stores_password_is_in_no_error_or_repr():
    with pytest.raises(ValueError, match="store") as caught:
        Budget(store="mysql://me:hunter2@db/x")
    assert "hunter2" not in str(caught.value) + repr(Budget(store="postgresql://me:hunter2@db/x"))


def test_a_budget_is_frozen_and_keyword_only():
    with pytest.raises(ValueError, match="frozen"):
        Budget().usd = 9
    with pytest.raises(TypeError):
        Budget(10)


def test_a_copy_with_changes_is_checked_too():
    assert Budget(tokens=5).model_copy(update={"usd": 0.1}) == Budget(tokens=5, usd="0.1")
    with pytest.raises(ValueError, match="modle_calls"):
        Budget().model_copy(update={"modle_calls": 1})


def test_a_saved_budget_remembers_which_fields_were_set():
    budget = Budget(
        usd=0.1,
        seconds=None,
        tools={"*": ToolRule(calls=3), "pay": ToolRule(usd="0.25")},
        repeats=Repeats(limit=2),
        prices={"mine": Price(input=1, output=2), "alias": "openai/gpt-4o"},
    )
    for again in (Budget.model_validate_json(budget.model_dump_json()), pickle.loads(pickle.dumps(budget))):
        assert again == budget
        assert again.model_fields_set == budget.model_fields_set
        assert again.tools["pay"].model_fields_set == {"usd"}
    assert budget.usd == Decimal("0.1")


@pytest.mark.parametrize(
    ("budget", "options", "error", "named"),
    [
        (Budget(tenant_usd=1), {}, ValueError, "tenant="),
        (Budget(), {"tenant": 42}, TypeError, "tenant"),
        (Budget(), {"run_id": ""}, ValueError, "run_id"),
        (Budget(), {"caps": ["team"]}, TypeError, "Cap"),
        (Budget(), {"decision": True}, ValueError, "run_id"),
        (Budget(), {"tennant": "a"}, TypeError, "tennant"),
    ],
)
def test_a_bad_run_option_is_named_before_any_work(budget, options, error, named):
    with pytest.raises(error, match=named):
        budget.run(pytest.fail, **options)


def test_an_async_function_is_not_mistaken_for_a_finished_one():
    async def agent():
        pass

    with pytest.raises(TypeError, match="arun"):
        Budget().run(agent)


def test_a_misspelt_grant_or_cap_is_named():
    with pytest.raises(ValueError, match="calls"):
        Decision.grant(calls=5)
    with pytest.raises(ValueError, match="usd"):
        Cap("team", usd=-1)


def test_any_value_can_be_serialised_without_being_used_up():
    numbers, cycle = iter([1, 2]), []
    cycle.append(cycle)
    for value in (object(), cycle, {"rest": numbers}, {(1, 2): b"\xff"}, "\ud800"):
        outcome = Budget().run(lambda value=value: value)
        assert Outcome.model_validate_json(outcome.model_dump_json()).status == "complete"
    assert list(numbers) == [1, 2]


def test_the_error_crosses_a_process_boundary(provider, client):
    provider.script = never_parses()
    with pytest.raises(BudgetExceeded) as caught, Budget(model_calls=1).start():
        forever(lambda: ask(client))()
    assert pickle.loads(pickle.dumps(caught.value)).outcome == caught.value.outcome


def test_the_callers_decimal_precision_does_not_round_the_bill(provider, client):
    provider.script = never_parses()

    def agent():
        forever(lambda: ask(client))()

    with localcontext(prec=1):
        outcome = Budget(model_calls=7).run(agent)
    assert outcome.usage.usd == provider.bill.usd


@pytest.mark.parametrize(
    "bound", ["model_calls", "tokens", "input_tokens", "output_tokens", "seconds", "usd"]
)
def test_a_set_limit_moves_the_other_defaults_out_of_the_way_but_for_money(bound):
    left = Budget(**{bound: 7}).run(lambda: current_run().remaining).value.model_dump()
    left["seconds"] = round(left["seconds"])
    roomy = {"model_calls": 1000, "tokens": None, "seconds": 3600, "usd": 5, bound: 7}
    assert {name: left[name] for name in roomy} == roomy


@pytest.mark.parametrize("budget", [Budget(), Budget(usd=None), Budget(tool_calls=3), Budget(tenant_usd=9)])
def test_a_budget_that_sets_no_total_keeps_the_tight_defaults(budget):
    assert (budget.model_calls, budget.tokens, budget.seconds) == (25, 500_000, 300)
