"""The family of operators that gather something for each channel, over dims on both its sides."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from miopy.plan import Argument, Buffer
from miopy.problems.declaration import Operator
from miopy.problems.problem import Problem


@dataclass(frozen=True)
class ChannelFormula:
    """One direction of an operator, as the host's side of kernels/channels/op.hip.

    Operands go by name. Of `outputs` and `parameters`, those that the problem lacks are dropped.
    """

    source: Path
    """The file that defines `struct Op`."""
    channel_dims: tuple[int, ...]
    inputs: Sequence[str]
    outputs: Sequence[str]
    """These and `inputs` have one shape."""
    parameters: Sequence[str]
    """Operands with an element for each channel, to read or to write."""
    by_sample: bool = False
    """Whether each index of dim 0 has cells of its own."""
    members: int = 1
    """How many neighbouring channels make a group."""
    centres: bool = False
    """Whether it gathers the first input's moments, and not sums of its own terms."""
    finishes: bool = False
    """Whether the outputs depend on what is gathered over their group."""
    concludes: bool = False
    """Whether it writes parameters, from what is gathered over their channel."""
    defines: Mapping[str, int | str] = field(default_factory=dict)
    buffers: Sequence[Buffer] = ()
    arguments: Sequence[Argument] = ()
    """The members of `struct Op` are `buffers` and then these."""


class ChannelwiseOperator(Operator):
    """The built-in channel solvers serve whatever has a formula for its channels."""

    @abstractmethod
    def channel_formula(self, problem: Problem) -> ChannelFormula | None:
        """For this problem or a backward of it. None where that is no work on channels."""
