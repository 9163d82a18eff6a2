"""Base classes and field types that the other values share."""

from decimal import Decimal
from functools import partial
from inspect import Signature, signature
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    model_serializer,
)

from loopbound.values.passwords import hiding_passwords


class _BuiltForHelp:
    """Stands for a model's signature until pydantic builds the model, which is put off to save time."""

    def __get__(self, instance: object, model: type[BaseModel]) -> Signature:
        if instance is not None:
            raise AttributeError("__signature__")  # calling an instance is not making one
        model.model_rebuild()
        return signature(model)


class Settings(BaseModel):
    """What a user configures: frozen, keyword-only, and strict about names."""

    # Input stays out of errors because a store's URL can hold a password.
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, hide_input_in_errors=True)

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        if not cls.__pydantic_complete__:
            cls.__signature__ = _BuiltForHelp()  # type: ignore[assignment]

    @classmethod
    def model_validate_json(cls, *args: Any, **options: Any) -> Self:
        return hiding_passwords(partial(super().model_validate_json, *args, **options))

    if not TYPE_CHECKING:  # or a type checker would accept any attribute

        def __setattr__(self, name, value):
            hiding_passwords(partial(super().__setattr__, name, value))


class Sparse(Settings):
    """Settings in which leaving a field unset means something, so a dump holds only the set ones."""

    @model_serializer(mode="wrap")
    def _only_what_was_set(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {name: value for name, value in dump(self).items() if name in self.model_fields_set}


class Report(BaseModel):
    """What loopbound tells a user."""

    model_config = ConfigDict(frozen=True, defer_build=True)


def _refuse_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number, not True or False")
    return value


_NUMBER = BeforeValidator(_refuse_bool)

# The ceilings keep every limit inside a database's 64-bit integers.
Count = Annotated[int, Field(ge=0, le=10**15), _NUMBER]
Positive = Annotated[int, Field(ge=1, le=10**15), _NUMBER]
Seconds = Annotated[float, Field(ge=0, le=10**9, allow_inf_nan=False), _NUMBER]
Fraction = Annotated[float, Field(gt=0, le=1), _NUMBER]
Dollars = Annotated[Decimal, Field(ge=0, le=9_000_000, allow_inf_nan=False), _NUMBER]
