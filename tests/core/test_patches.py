"""The registry of patches."""

import asyncio
import gc
import inspect
import subprocess
import sys
import textwrap
import types
import weakref
from typing import Generic, TypeVar

import pytest

import loopbound
from loopbound import Budget
from loopbound.adapter import Adapter, HookMissing, Invocation, optional, patch, patch_family
from loopbound.testing import never_finishes
from tests.core.agents import ask

T = TypeVar("T")


@pytest.mark.parametrize("base", [object, Generic[T]], ids=["object", "Generic"])
def test_a_patch_on_an_inherited_class_method_skips_no_mixin(base):
    """`object.__init_subclass__` is written in C, and from Python 3.12 so is `Generic`'s."""
    seen = []

    class Owner(base):
        pass

    class Mixin(base):
        def __init_subclass__(cls, flavour):
            seen.append(flavour)

    def watch(original, cls, **kwargs):
        original(cls, **kwargs)
        seen.append(cls.__name__)

    patch(Owner, "__init_subclass__", watch)

    class Patched(Owner, Mixin, flavour="first"):
        pass

    loopbound.unpatch()

    class Unpatched(Owner, Mixin, flavour="second"):
        pass

    assert seen == ["first", "Patched", "second"]


def passes(original, *args, **kwargs):
    return original(*args, **kwargs)


def test_a_patch_keeps_its_functions_kind():
    class Owner:
        def plain(self):
            return 1

        async def coroutine(self):
            return 2

        def generator(self):
            return (yield 3)

        async def async_generator(self):
            yield 4

    def kinds():
        checks = inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction
        return [
            [check(getattr(each, name)) for check in checks] for each in (Owner, Owner()) for name in names
        ]

    names, reached = ["plain", "coroutine", "generator", "async_generator"], []
    before = kinds()
    for name in names:
        patch(Owner, name, lambda original, self: reached.append(self) or original(self))
    assert kinds() == before

    async def use(owner):
        return [
            owner.plain(),
            await owner.coroutine(),
            *owner.generator(),
            await anext(Owner.async_generator(owner)),
        ]

    assert (asyncio.run(use(owner := Owner())), reached) == ([1, 2, 3, 4], [owner] * 4)


def test_a_family_is_patched_once_a_call_and_its_classes_can_be_collected():
    class Base:
        def speak(self):
            return "base"

    def loud(original, self):
        return original(self) + "!"

    patch_family(Base, {"speak": loud})

    class Late(Base):
        def speak(self):
            return "late " + super().speak()

    assert (Base().speak(), Late().speak()) == ("base!", "late base!")
    late = weakref.ref(Late)
    del Late
    gc.collect()
    assert late() is None


def test_a_library_that_is_imported_in_a_run_is_covered_at_once(provider):
    provider.script = never_finishes()
    program = """
        import sys, loopbound

        def agent():
            assert "httpx" not in sys.modules
            import httpx
            while True:
                httpx.post(sys.argv[1], json={"model": "gpt-4o", "messages": []}).raise_for_status()

        print(loopbound.Budget(model_calls=3).run(agent).status)
    """
    command = [sys.executable, "-c", textwrap.dedent(program), provider.base_url + "/chat/completions"]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "incomplete\n"
    assert provider.bill.calls == 3


@pytest.mark.filterwarnings("ignore:.*A hook is missing")
def test_a_library_that_lacks_a_hook_does_not_break_a_run_that_never_uses_it(provider, client, monkeypatch):
    monkeypatch.setitem(sys.modules, "crewai.task", types.ModuleType("crewai.task"))
    monkeypatch.setitem(sys.modules, "crewai", types.ModuleType("crewai"))
    loopbound.unpatch()
    try:
        outcome = Budget().run(lambda: ask(client))
    finally:
        monkeypatch.undo()
        loopbound.unpatch()
    assert (outcome.value, outcome.hard) == ("Done.", True)
    assert "A hook is missing" in outcome.warnings[0]
    assert Budget().run(int).warnings == ()


def test_an_optional_hook_warns_once_unless_a_set_bound_needs_it():
    @optional("Tool calls are not counted", needed_by=["tool_calls"])
    def tools():
        patch(types.SimpleNamespace(), "gone", passes)

    def warnings_of(budget):
        return Invocation(Adapter(budget), None, hooks=[tools]).open().close().warnings

    with pytest.warns(UserWarning, match="Tool calls are not counted") as aloud:
        assert warnings_of(Budget(model_calls=3)) == warnings_of(Budget()) != ()
    assert len(aloud) == 1
    with pytest.raises(HookMissing, match="tool_calls"):
        warnings_of(Budget(tool_calls=3))
