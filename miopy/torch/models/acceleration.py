"""Replacing what is recognised in one model, saying what was done, and undoing it."""

import re
import sys
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from torch import nn

from miopy import settings
from miopy.errors import MiopyError
from miopy.torch.models.architectures import ARCHITECTURES, Architecture, known_base
from miopy.torch.models.causal_lm import CausalLM
from miopy.torch.models.replacement import (
    Replacement,
    is_transformers,
    layers_of,
    restored,
    subclass,
)


@dataclass(repr=False)
class Acceleration:
    """Modules go by their names in the model, which itself is ""."""

    replaced: dict[str, str] = field(default_factory=dict)
    """With what each now runs on miopy."""
    left: dict[str, str] = field(default_factory=dict)
    """With the reason. Modules of no interest, such as linear layers, are not listed."""
    _modules: list[nn.Module] = field(default_factory=list)

    def undo(self) -> None:
        """Give each module its own `forward` back."""
        for module in self._modules:
            kind: Any = type(module)
            module.__class__ = restored(kind)
            vars(module).pop("keeps_logits", None)
        self._modules.clear()

    def __repr__(self) -> str:
        rows = Counter(
            (re.sub(r"(?<=\.)\d+\b", "*", name) or "(the model)", verdict, text)
            for verdict, modules in (("replaced", self.replaced), ("left", self.left))
            for name, text in modules.items()
        )
        width = max((len(name) for name, _, _ in rows), default=0)
        lines = (
            f"{n:>4}  {name:{width}}  {verdict}: {text}"
            for (name, verdict, text), n in rows.items()
        )
        return "\n".join(lines) or "nothing to replace"


def _obstacle_in_class(kind: Any, base: type, replacement: type[Replacement]) -> str | None:
    if not (release := sys.modules["transformers"].__version__).startswith("5."):
        return f"this is transformers {release}, and its layers are known as they are in release 5"
    *_, forward = layers_of(kind.forward)
    if not is_transformers(kind.forward) or forward.__qualname__ != f"{base.__name__}.forward":
        return "its class's forward is not transformers' own"
    if replacement.knows and (unknown := set(forward.__code__.co_names) - replacement.knows):
        return f"in this release of transformers its forward also uses {', '.join(sorted(unknown))}"
    return None


def _is_unknown_layer(module: nn.Module) -> bool:
    """Whether it is like those that are replaced, and no mere wrapper of one."""
    is_alike = type(module).__name__.endswith((*Architecture._fields, "Norm"))
    return is_alike and not any(known_base(type(each)) for each in module.modules())


def _replace(module: nn.Module) -> str | None:
    """Returns why not, if that is of interest."""
    kind: Any = type(module)
    if isinstance(module, Replacement):
        return None
    if not (known := known_base(kind)):
        return f"{kind.__name__} is not known" if _is_unknown_layer(module) else None
    if "forward" in vars(module):
        return "its forward has been replaced on the instance"
    base, replacement = known
    if not (reason := _obstacle_in_class(kind, base, replacement) or replacement.obstacle(module)):
        module.__class__ = subclass(replacement, kind)
    return reason


def accelerate(model: nn.Module, *, logits: bool = False) -> Acceleration:
    """Run a Hugging Face model's norms, activations, RoPE and loss on miopy's kernels, in place.

    In training with labels the loss is computed without keeping logits, unless `logits` asks for
    them. A second call changes only that, and what has been added to the model since.
    """
    if not isinstance(model, nn.Module):
        raise MiopyError(f"expected a torch.nn.Module, got {type(model).__name__}")
    done = Acceleration()
    for name, module in model.named_modules():
        if reason := _replace(module):
            done.left[name] = reason
        elif isinstance(module, Replacement):
            done.replaced[name] = module.does
            done.left |= {f"{name}.{n}".lstrip("."): why for n, why in module.caveats().items()}
            done._modules.append(module)
            if isinstance(module, CausalLM):
                module.keeps_logits = logits
    if not done.replaced:
        settings.warn(
            f"accelerate() found nothing to replace in this {type(model).__name__}: it knows "
            f"transformers' {', '.join(ARCHITECTURES)}"
        )
    return done


def unpickled(theirs: Any) -> Any:
    """Pickles name this function, so it stays here and takes what it takes."""
    known = known_base(theirs)
    kind = (
        subclass(known[1], theirs) if known and not _obstacle_in_class(theirs, *known) else theirs
    )
    return kind.__new__(kind)
