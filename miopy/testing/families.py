"""The case lists. Each recipe is there for a path through the kernels, which its label names."""

from typing import Final

from miopy.problems import CrossEntropyLoss, NLLLoss, PointwiseLoss, SoftmaxOperator
from miopy.problems.sample_case import (
    SampleCase,
    channels_last,
    flipped,
    padded,
    repeated,
    shaped,
    stepped,
    transposed,
    typed,
    upside_down,
)

FP16: Final = "float16"
BFP16: Final = "bfloat16"
FP32: Final = "float32"
BACKWARD: Final = True

EVERY_OPERATOR = [
    SampleCase("rank8", (2, 3, 2, 1, 2, 3, 2, 2), FP32, first=transposed, results=stepped),
    SampleCase("empty", (0, 3), FP32),
    SampleCase("negative", (5, 7, 9), FP16, BACKWARD, every=flipped, results=upside_down),
    SampleCase("padded", (9, 40), BFP16, BACKWARD, every=padded(3), results=padded(5)),
    SampleCase("stride0", (6, 5, 16), FP32, first=repeated(0)),
]

_NONE: Final = "none"
_POINTWISE = [
    SampleCase("rank0", (), FP32, reduction=_NONE),
    SampleCase("empty_mean", (3, 0), FP16, BACKWARD, last=shaped(3, 1)),
    SampleCase("tails", (4099,), FP16, reduction=_NONE),
    SampleCase("ticket", (70001,), FP32),
    SampleCase("ticket_16bit", (301, 257), BFP16, reduction="sum", output_dtype=FP32),
    SampleCase("permuted", (8, 5, 24), FP16, BACKWARD, every=transposed, reduction=_NONE),
    SampleCase(
        "padded_vectors", (33, 48), FP16, every=padded(8), results=padded(16), reduction=_NONE
    ),
    SampleCase("transposed", (72, 136), FP16, last=transposed, reduction=_NONE),
    SampleCase("transposed_sum", (67, 3, 45), FP32, last=transposed, reduction="sum"),
    SampleCase("transposed_back", (40, 76), BFP16, BACKWARD, first=transposed),
    SampleCase("broadcast_row", (37, 64), FP32, BACKWARD, last=shaped(1, 64), reduction=_NONE),
    SampleCase("broadcast_column", (37, 64), FP16, BACKWARD, last=shaped(37, 1)),
    SampleCase("broadcast_both", (29, 1), FP32, BACKWARD, last=shaped(1, 45), reduction="sum"),
    SampleCase("sum_back_split", (3000, 12), FP32, BACKWARD, last=shaped(1, 12)),
    SampleCase("sum_back_scalar", (20011,), BFP16, BACKWARD, last=shaped(1)),
    SampleCase("upstream0", (31, 40), FP32, BACKWARD, upstream=repeated(), reduction=_NONE),
    SampleCase("int8_target", (1031,), FP16, last=typed("int8")),
    SampleCase("int64_target", (1031,), FP32, BACKWARD, last=typed("int64")),
    SampleCase("int32_target", (24, 32), BFP16, last=typed("int32"), reduction=_NONE),
    SampleCase("mixed", (1500,), FP16, BACKWARD, last=typed(FP32), results=typed(BFP16)),
    SampleCase("saved", (50, 61), FP16, BACKWARD, save=True),
    SampleCase("saving", (50, 61), FP32, save=True, reduction=_NONE),
]

_SOFTMAX = [
    SampleCase("rank0", (), FP16),
    SampleCase("no_length", (3, 0), FP32, BACKWARD),
    SampleCase("rows", (37, 256), FP16),
    SampleCase("ragged", (19, 333), BFP16, BACKWARD),
    SampleCase("block_a_row", (3, 4099), FP32),
    SampleCase("short_rows", (1501, 5), FP16),
    SampleCase("long_rows", (2, 40003), FP32, more_configs=2),
    SampleCase("long_rows_back", (2, 70000), FP16, BACKWARD, more_configs=1),
    SampleCase("columns", (2, 21, 16, 24), FP16),
    SampleCase("columns_back", (3, 150, 40), FP32, BACKWARD, dim=1),
    SampleCase("long_columns", (5000, 12), FP32, dim=0, more_configs=2),
    SampleCase("interleaved", (3, 2001, 3), FP16, dim=1),
    SampleCase("interleaved_back", (1, 9001, 5), FP32, BACKWARD, dim=1),
    SampleCase("tiny_inner", (130, 19, 3), BFP16, BACKWARD, dim=1),
    SampleCase("channels_last", (2, 21, 9, 7), FP32, every=channels_last),
    SampleCase("padded_instance", (3, 5, 6, 7), FP32, mode="instance", every=padded(1)),
    SampleCase("blended", (11, 72), FP32, alpha=0.75, beta=-1.5),
    SampleCase("blended_back", (2, 9, 32), FP16, BACKWARD, dim=1, alpha=2.0, beta=0.5),
    SampleCase("mixed", (9, 136), FP16, output_dtype=FP32),
]

_WEIGHTS_21, _WEIGHTS_300 = shaped(21), shaped(300)
_CLASSES = [
    SampleCase("vector", (7,), FP32, BACKWARD, reduction=_NONE),
    SampleCase(
        "spatial", (2, 21, 24, 40), FP16, weight=_WEIGHTS_21, ignore_index=3, output_dtype=FP32
    ),
    SampleCase("spatial_back", (2, 21, 8, 12), FP32, BACKWARD, weight=_WEIGHTS_21, ignore_index=3),
    SampleCase("unweighted_back", (2, 21, 8, 12), FP32, BACKWARD),
    SampleCase("channels_last", (2, 19, 9, 7), BFP16, BACKWARD, first=channels_last, save=True),
    SampleCase("many_rows", (5003, 10), FP32, last=typed("uint8"), reduction="sum", ignore_index=0),
    SampleCase("interleaved", (2, 1501, 3), FP16, BACKWARD, reduction=_NONE),
    SampleCase("interleaved_even", (2, 700, 8), FP32, BACKWARD, ignore_index=5),
    SampleCase("int32_target", (33, 64), BFP16, last=typed("int32"), reduction=_NONE),
]

_CROSS_ENTROPY = [
    SampleCase("smoothed", (13, 300), FP32, label_smoothing=0.1, weight=_WEIGHTS_300, save=True),
    SampleCase("smoothed_back", (40, 21), FP16, BACKWARD, label_smoothing=0.2, weight=_WEIGHTS_21),
    SampleCase("saved_rows", (3, 300, 8), FP32, BACKWARD, label_smoothing=0.1, save=True),
    SampleCase("interleaved_split", (2, 7001, 5), FP32, label_smoothing=0.1, save=True),
    SampleCase("vocabulary", (3, 50257), BFP16, more_configs=1),
    SampleCase("vocabulary_saved", (3, 50257), BFP16, BACKWARD, save=True),
    SampleCase("vocabulary_back", (2, 40000), FP32, BACKWARD, reduction="sum", more_configs=1),
]

FAMILIES: dict[type, list[SampleCase]] = {
    PointwiseLoss: _POINTWISE,
    SoftmaxOperator: _SOFTMAX,
    NLLLoss: [*_CLASSES, SampleCase("vocabulary", (3, 50257), FP16, BACKWARD)],
    CrossEntropyLoss: [*_CLASSES, *_CROSS_ENTROPY],
}
