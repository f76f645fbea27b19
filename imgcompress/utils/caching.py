"""Memoization of computed attributes."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

ValueT = TypeVar("ValueT")


class cached_property(Generic[ValueT]):
    """A property that is computed on first access and then stored in the instance dictionary.

    In Python 3.11, `functools.cached_property` has one lock for all instances of a class, which serializes threads.
    This descriptor has no lock.
    """

    def __init__(self, compute_value: Callable[[Any], ValueT]) -> None:
        self._compute_value = compute_value
        self.__doc__ = compute_value.__doc__

    def __get__(self, instance: object, owner: type) -> ValueT:
        if instance is None:
            return self  # type: ignore[return-value]
        value = self._compute_value(instance)
        vars(instance)[self._compute_value.__name__] = value
        return value
