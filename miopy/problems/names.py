"""The operators by name.

An operator is stored under its `op` only if it was the first to have that name. Any other goes by a
qualified name: a built-in by "miopy." and its `op`, and a plugin's by its module and class. A
plugin may have had any name before miopy did, except those of the first release.
"""

import weakref
from typing import TYPE_CHECKING, Any

from miopy import settings

if TYPE_CHECKING:
    from miopy.problems.declaration import Operator

_FIRST_RELEASE = frozenset(
    """cross_entropy hinge_embedding_loss huber_loss l1_loss log_softmax margin_ranking_loss
    mse_loss nll_loss smooth_l1_loss soft_margin_loss softmax""".split()  # noqa: SIM905
)
"""This never grows."""

BUILT_IN: dict[str, type["Operator"]] = {}
"""miopy's own, by `op`."""
OPERATORS: dict[str, type["Operator"]] = {}
"""By stored name, as far as plugins have been loaded, but for those that go by their class."""
_by_class: dict[str, weakref.WeakSet[type["Operator"]]] = {}


def is_built_in(cls: type) -> bool:
    return cls.__module__.startswith("miopy.")


def register(cls: type["Operator"]) -> None:
    """Give a concrete operator its stored name, and one that only inherits an `op` its own."""
    path = f"{cls.__module__}.{cls.__qualname__}"
    if is_built_in(cls):
        BUILT_IN[cls.op] = cls
        cls.stored_name = cls.op if cls.op in _FIRST_RELEASE else f"miopy.{cls.op}"
        OPERATORS[cls.stored_name] = cls
        return
    if "op" not in vars(cls):
        cls.op = path
    elif not cls.op.startswith("miopy."):
        owner = OPERATORS.setdefault(cls.op, cls)
        if owner is cls:
            cls.stored_name = cls.op
            return
        if not is_built_in(owner):  # which of the two comes first is a matter of chance
            settings.warn(
                f"{path} goes by that name, since {owner.__module__} already has an operator "
                f"named {cls.op!r}"
            )
    cls.stored_name = path
    _by_class.setdefault(path, weakref.WeakSet()).add(cls)


def stored_as(name: Any) -> type["Operator"]:
    """Raises ValueError unless one class has this stored name."""
    if isinstance(name, str):
        if name in OPERATORS:
            return OPERATORS[name]
        classes = list(_by_class.get(name, ()))
        if len(classes) > 1:
            raise ValueError(f"op: several classes are named {name!r}; give each an op of its own")
        if classes:
            return classes[0]
    raise ValueError(f"op: expected one of {', '.join(sorted(OPERATORS))}, got {name!r}")


def typed_names() -> dict[str, type["Operator"]]:
    """Each operator by the shortest name that a person may type: a bare one that no plugin has."""
    free = {cls.stored_name: op for op, cls in BUILT_IN.items() if op not in OPERATORS}
    return dict(sorted((free.get(name, name), cls) for name, cls in OPERATORS.items()))


def typed_as(name: str) -> type["Operator"]:
    bare = name.removeprefix("miopy.")
    return BUILT_IN[bare] if bare in BUILT_IN and name not in OPERATORS else stored_as(name)
