"""Which function counts which class of model. Users add their own with `register`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from tritlab.analysis.costs import Cost, Count, Family
from tritlab.errors import InputError

Counter = Callable[[Any, Any], Iterable[Cost] | Count]
_Counter = TypeVar("_Counter", bound=Counter)

_INFERENCE = ("predict", "predict_proba", "decision_function", "transform")


@dataclass(frozen=True)
class Entry:
    """A class, its counter and its program space."""

    owner: type
    counter: Counter
    family: Family

    def count(self, model: Any, x: Any) -> Count:
        """Call the counter, and check what it returns."""
        counted = self.counter(model, x)
        if isinstance(counted, Count):
            return counted
        layers = list(counted) if isinstance(counted, Iterable) else []
        if not layers or not all(isinstance(layer, Cost) for layer in layers):
            raise InputError(f"the counter of {self.owner.__name__} must return a list of one or more Cost.")
        return Count.in_turn(layers, self.family)


_ENTRIES: dict[type, Entry] = {}


def register(
    cls: type, *, space: str | None = None, approximates: str = "not known", reuse: str = "not known"
) -> Callable[[_Counter], _Counter]:
    """Return a decorator that makes a function the counter of a class and its subclasses.

    The function takes a model and a batch of one input, or None if there is no example. It returns a `Cost` for each
    layer, in the order in which they run. It serves inside pipelines, ensembles and torch modules too.

    Args:
        cls: The class of models. If tritlab has a counter for it already, the new one replaces that.
        space: The family of functions that such a model is chosen from (its program space), in a few words.
        approximates: What that space is known to approximate.
        reuse: Whether parts of a fitted model can serve another task.
    """
    if not isinstance(cls, type):
        raise InputError(f"register takes a class, as in @register(MyModel), not {cls!r:.60}.")

    def add(counter: _Counter) -> _Counter:
        _ENTRIES[cls] = Entry(cls, counter, Family(space or f"that of {cls.__name__}", approximates, reuse))
        return counter

    return add


def counts(family: Family, *classes: type) -> Callable[[_Counter], _Counter]:
    """Register one of tritlab's own counters. They are imported late, and must not displace a user's."""

    def add(counter: _Counter) -> _Counter:
        for cls in classes:
            _ENTRIES.setdefault(cls, Entry(cls, counter, family))
        return counter

    return add


def find(model: object) -> Entry | None:
    """Return the entry of the model's nearest class that has one."""
    return next((_ENTRIES[cls] for cls in type(model).__mro__ if cls in _ENTRIES), None)


def count_of(model: Any, x: Any) -> Count:
    """Return the count of a model, or of a part of one. What has no counter is one uncounted layer."""
    name, entry = type(model).__name__, find(model)
    if entry is None:
        unknown = Cost(name, name, uncounted=(f"all of {name}, which has no counter",))
        return Count([unknown], 0, Family(f"that of {name}"), space_is_known=False)
    count = entry.count(model, x)
    layers = [replace(layer, name=layer.name or name, kind=layer.kind or name) for layer in count.layers]
    lineage = type(model).__mro__
    heirs = [cls for cls in lineage[: lineage.index(entry.owner)] if not cls.__module__.startswith("sklearn.")]
    overridden = tuple(f"{cls.__name__}.{method}" for cls in heirs for method in vars(cls) if method in _INFERENCE)
    if overridden:
        layers.append(Cost(name, name, uncounted=overridden))
    return replace(count, layers=layers)
