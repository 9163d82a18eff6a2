"""Every public class, field and argument is described in the code, from which the reference is made.

The source is read and not imported, so the adapters are checked without their frameworks.
"""

import re
import subprocess
import sys

import griffe
import pytest

from loopbound import Budget, Cap, Rate
from tests.pages import ROOT

ADAPTERS = sorted(path.name for path in (ROOT / "packages").glob("loopbound_*"))
PUBLIC = ["loopbound", "loopbound.testing", "loopbound.asgi", "loopbound.adapter", *ADAPTERS]
NOT_EXPORTED = {
    "api.budget": ["RunOptions"],
    "reports.live": ["LiveRecord"],
    "reports.records": ["RunFigures", "RunRecord", "StepRecord", "TenantRecord"],
    "reports.spend": ["SpendRecord"],
    "reports.suggest": ["Proposal", "Suggestion"],
    "values.decision": ["Grant"],
    "values.diagnosis": ["Diagnosis", "Failures", "Source"],
    "values.outcome": ["Remaining"],
}
"""Classes that users meet without importing them."""
CALLED_BY_FRAMEWORKS = re.compile(
    r"loopbound\.values\.base\..*|.*\.(model_post_init|BudgetMiddleware\.__call__)"
    r"|loopbound_.*\.(on_\w+_(start|end)|on_handoff|raise_error|run_inline|a?wrap_model_call|state_schema"
    r"|process|for_run|get_ordering|component_\w+|reset|terminated|__call__)"
)
"""Members that are there for pydantic, an ASGI server or a framework, which describes them itself."""


@pytest.fixture(scope="module")
def source():
    loader = griffe.GriffeLoader(search_paths=[ROOT / "core", ROOT / "packages"], allow_inspection=False)
    for package in ("loopbound", *ADAPTERS):
        loader.load(package)
    return loader.modules_collection


def described_arguments(*things):
    docstrings = [thing.docstring for thing in things if thing.docstring]
    sections = [section for each in docstrings for section in each.parse("google", warnings=False)]
    arguments = [each for section in sections if section.kind == "parameters" for each in section.value]
    return {each.name.lstrip("*") for each in arguments if each.description}


def wrong_arguments(function, described):
    """Those with no description, and descriptions of arguments that are gone."""
    names = {each.name for each in function.parameters} - {"self", "cls"}
    return [f"{function.path}({name})" for name in sorted(names ^ described)]


def undescribed(thing):
    thing = thing.final_target if thing.is_alias else thing
    missing = [] if thing.docstring else [thing.path]
    if thing.is_function:
        missing += wrong_arguments(thing, described_arguments(thing))
    if thing.is_class:
        arguments = described_arguments(thing) or described_arguments(
            thing.all_members.get("__init__", thing)
        )
        for name, member in thing.all_members.items():
            member = member.final_target if member.is_alias else member
            if name == "__init__" and "dataclass" not in thing.labels:
                missing += wrong_arguments(member, arguments or described_arguments(member, member.parent))
            elif name == "__call__" or not name.startswith("_"):
                is_an_argument = name in arguments and member.is_attribute
                if not (is_an_argument or CALLED_BY_FRAMEWORKS.fullmatch(member.path)):
                    missing += undescribed(member)
    return missing


def undescribed_in(module):
    return sorted({each for name in module.exports for each in undescribed(module[str(name)])})


@pytest.mark.parametrize("name", PUBLIC)
def test_everything_public_is_described(source, name):
    assert source[name].exports
    assert undescribed_in(source[name]) == []


@pytest.mark.parametrize("module", NOT_EXPORTED)
def test_what_public_methods_take_and_return_is_described(source, module):
    assert [
        each for name in NOT_EXPORTED[module] for each in undescribed(source[f"loopbound.{module}.{name}"])
    ] == []


def test_a_missing_or_outdated_description_is_found():
    code = """
        __all__ = ["Shop"]

        class Shop:
            "A shop."
            name: str
            "Its name."
            town: str

            def sell(self, item, price):
                '''Sell something.

                Args:
                    item: What is sold.
                    cost: An argument that is gone.
                '''
    """
    with griffe.temporary_visited_module(code) as module:
        found = undescribed_in(module)

    assert found == ["module.Shop.sell(cost)", "module.Shop.sell(price)", "module.Shop.town"]


def test_help_shows_the_arguments_before_the_class_is_first_used():
    program = "import loopbound as lb; help(lb.Budget); help(lb.Cap); help(lb.Rate)"
    text = subprocess.check_output([sys.executable, "-c", program], text=True)

    for kind in (Budget, Cap, Rate):
        (line,) = re.findall(rf"^ \|  {kind.__name__}\((.*?)\) -> None", text, re.M | re.S)
        assert all(f"{name}: " in line for name in kind.model_fields)


def test_a_budget_lists_its_fields_in_groups_with_the_usual_four_first():
    listed = re.findall(r"`(\w+)`", Budget.__doc__[Budget.__doc__.index("- `") :])

    assert listed == list(Budget.model_fields)
    assert listed[:4] == ["usd", "model_calls", "seconds", "on_limit"]
