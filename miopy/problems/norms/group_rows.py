"""A channel norm with each of its groups as a row: the host's side of norms/channel_rows.hip."""

from miopy.dtypes import element_type
from miopy.layout import Layout
from miopy.problems.channelwise import ChannelFormula
from miopy.problems.problem import SAVED, Problem
from miopy.problems.rowwise import RowFormula

RUNNING = ("running_mean", "running_var")
_AFFINE, _GRADIENTS = ("weight", "bias"), ("grad_weight", "grad_bias")


def _in_rank(parameter: Layout, rank: int) -> Layout:
    ones = (1,) * (rank - 1 - len(parameter.shape))
    return Layout((1, *parameter.shape, *ones), (0, *parameter.strides, *ones), parameter.dtype)


def _grouped(layout: Layout, members: int) -> Layout:
    """With dim 1 split into the groups and their members."""
    (samples, channels, *rest), (outer, stride, *inner) = layout.shape, layout.strides
    shape = samples, channels // members, members, *rest
    return Layout(shape, (outer, stride * members, stride, *inner), layout.dtype)


def groups_as_rows(problem: Problem, cells: ChannelFormula) -> RowFormula | None:
    """None where running statistics need a mean over the samples' rows."""
    operands = problem.operands
    first = operands["input"].layout
    if not first.size or (cells.by_sample and RUNNING[0] in problem.outputs):
        return None
    rank, whole = len(first.shape), (*cells.inputs, *cells.outputs)
    views = {
        name: _grouped(t.layout if name in whole else _in_rank(t.layout, rank), cells.members)
        for name, t in operands.items()
        if name != SAVED
    }
    kept = [0] * cells.by_sample + [dim + (dim > 1) for dim in cells.channel_dims]
    parameters = cells.parameters
    of_rows = [name for name in (RUNNING if cells.by_sample else parameters) if name in operands]
    columns = [name for name in _AFFINE if name in operands and name not in of_rows]
    for name in of_rows:
        shape, strides, dtype = views[name]
        views[name] = Layout(tuple(shape[d] for d in kept), tuple(strides[d] for d in kept), dtype)
    # "saved" has the groups in the order that the channel solvers number them in.
    in_memory = [cells.channel_dims.index(d) for d in first.order if d in cells.channel_dims]
    listed = (
        f"Operand<{slot}, {element_type(operands[name].dtype)}, {parameters.index(name)}>"
        for slot, name in enumerate(of_rows)
    )
    eps, momentum, inverse_count, _, unbiasing = cells.arguments
    return RowFormula(
        cells.source.with_name("channel_rows.hip"),
        tuple(dim for dim in range(rank + 1) if dim not in kept),
        cells.inputs,
        cells.outputs,
        columns=columns,
        column_sums=_GRADIENTS if cells.by_sample else (),
        rows=of_rows,
        unsummed=("residual", *_AFFINE) if cells.centres else (),
        sums=2 * (cells.finishes or (cells.concludes and not cells.by_sample)),
        row_order=[0, 1] if cells.by_sample else in_memory,
        views=views,
        defines={
            **cells.defines,
            **{name.upper(): name in columns for name in _AFFINE},
            "OF_ROWS": ", ".join(listed),
        },
        buffers=[*cells.buffers, *(name if name in of_rows else None for name in parameters)],
        arguments=[eps, momentum, inverse_count, unbiasing],
    )
