"""What `outputs.logits` is where none were kept."""

from typing import Any, NoReturn

from miopy.errors import MiopyError

_REMEDY = (
    "in training with labels, an accelerated model computes its loss without keeping logits: "
    "for them, call miopy.torch.accelerate(model, logits=True)"
)


class NoLogitsError(MiopyError, AttributeError):
    """An AttributeError too, so that a library can ask `hasattr` of each output."""


class AbsentLogits:
    """It keeps their place among the outputs, and any use of it names the remedy."""

    def __repr__(self) -> str:
        return f"<no logits: {_REMEDY}>"

    def _refuse(*_: Any, **__: Any) -> NoReturn:
        raise NoLogitsError(_REMEDY)

    __getattr__ = __getitem__ = __iter__ = __len__ = __neg__ = __array__ = _refuse
    __add__ = __sub__ = __mul__ = __truediv__ = __matmul__ = __pow__ = _refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __lt__ = __gt__ = __le__ = __ge__ = _refuse
    __torch_function__: Any = classmethod(_refuse)
