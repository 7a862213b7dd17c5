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
    is_written_by,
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
    library, name = base.__module__.partition(".")[0], replacement.method
    release = getattr(sys.modules.get(library), "__version__", "")
    if library == "transformers" and not release.startswith("5."):
        return f"this is transformers {release}, and its layers are known as they are in release 5"
    *_, inner = layers_of(getattr(kind, name))
    is_theirs = is_written_by(library, getattr(kind, name))
    if not is_theirs or inner.__qualname__ != f"{base.__name__}.{name}":
        return f"its class's {name} is not {library}'{'s' * (library[-1] != 's')} own"
    if replacement.knows and (unknown := set(inner.__code__.co_names) - replacement.knows):
        return f"in this release of {library} its {name} also uses {', '.join(sorted(unknown))}"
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
    base, replacement = known
    if not replacement.is_of_interest(module):
        return None
    if replacement.method in vars(module):
        return f"its {replacement.method} has been replaced on the instance"
    if not (reason := _obstacle_in_class(kind, base, replacement) or replacement.obstacle(module)):
        module.__class__ = subclass(replacement, kind)
    return reason


def accelerate(model: nn.Module, *, logits: bool = False) -> Acceleration:
    """Run a Hugging Face or torchvision model's memory-bound layers on fused kernels, in place.

    In training with labels the loss is computed without keeping logits, unless `logits` asks for
    them. A second call changes only that, and what has been added to the model since.
    """
    if not isinstance(model, nn.Module):
        raise MiopyError(f"expected a torch.nn.Module, got {type(model).__name__}")
    done, absorbed = Acceleration(), set[nn.Module]()
    for name, module in model.named_modules():
        if module not in absorbed and (reason := _replace(module)):
            done.left[name] = reason
        elif isinstance(module, Replacement):
            done.replaced[name] = module.does
            done.left |= {f"{name}.{n}".lstrip("."): why for n, why in module.caveats().items()}
            done._modules.append(module)
            absorbed.update(module.absorbs())
            if isinstance(module, CausalLM):
                module.keeps_logits = logits
    if not done.replaced:
        settings.warn(
            f"accelerate() found nothing to replace in this {type(model).__name__}: it knows "
            f"transformers' {', '.join(ARCHITECTURES)}; torchvision's ResNet and "
            "VisionTransformer; and norms that an activation follows in an nn.Sequential"
        )
    return done


def unpickled(theirs: Any) -> Any:
    """Pickles name this function, so it stays here and takes what it takes."""
    known = known_base(theirs)
    kind = (
        subclass(known[1], theirs) if known and not _obstacle_in_class(theirs, *known) else theirs
    )
    return kind.__new__(kind)
