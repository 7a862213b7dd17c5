"""What the drop-ins for all losses share: the deprecated ways to name a reduction."""

from typing import Any

from miopy.torch.drop_in import DropIn
from miopy.torch.op import Options, Tensors


def _legacy_reduction(options: Options) -> str | None:
    size_average, reduce = options.get("size_average"), options.get("reduce")
    if size_average is None and reduce is None:
        return None
    return "none" if reduce is False else "sum" if size_average is False else "mean"


class LossDropIn(DropIn):
    def parameters(self, options: Options) -> dict[str, Any]:
        named = "mean" if options["reduction"] == "elementwise_mean" else options["reduction"]
        return super().parameters(options) | {"reduction": _legacy_reduction(options) or named}

    def messages(self, tensors: Tensors, options: Options) -> list[str]:
        if reduction := _legacy_reduction(options):
            return [
                "size_average and reduce args will be deprecated, "
                f"please use reduction='{reduction}' instead."
            ]
        if options["reduction"] == "elementwise_mean":
            return [
                "reduction='elementwise_mean' is deprecated. Please use reduction='mean' instead."
            ]
        return []
