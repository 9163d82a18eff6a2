"""Patches on methods that a class inherits."""

from typing import Generic, TypeVar

import pytest

import loopbound
from loopbound.adapter import patch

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
