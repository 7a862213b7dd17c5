"""From a walk over the cells to its launches."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from miopy.plan import KERNELS, Argument, Config, Device, Launch, Plan, Scalar, Scratch
from miopy.problems import Operator, Problem
from miopy.problems.channelwise import ChannelwiseOperator
from miopy.problems.declaration import is_written_for
from miopy.solvers.channels.cells import Cells, Sweep, cells_of
from miopy.solvers.indexing import (
    MAX_GRID,
    ceil_div,
    count,
    divisor,
    guess_first,
    index,
    indexer,
    log2_up_to,
)
from miopy.solvers.naming import named_kernel, operand_list
from miopy.solvers.solver import Solver

Stage = Literal["gather", "write", "both", "own"]
"""What a sweep does. One that owns its groups gathers, finishes and writes them in turn."""

_RECORD_BYTES = 16
_EMPTY_STRUCT = [Scalar(0, "uint8")]
_IN_FLIGHT = 4


class _Records(NamedTuple):
    """Those that are merged for each target: the host's side of channels/merging.hip."""

    targets: int
    run: int
    runs: int = 1
    start: int = 0

    def lanes_log2(self, block: int) -> int:
        return log2_up_to(ceil_div(self.run * self.runs, _IN_FLIGHT), block)


class _Launcher:
    """For a plan whose workspace has so many `partials` for each cell, and then one a group."""

    def __init__(self, cells: Cells, partials: int) -> None:
        self.cells, self.partials, formula = cells, partials, cells.formula
        self.finished = cells.count * partials
        self.of_groups = _Records(cells.groups, partials * formula.members)
        finishes = formula.finishes and partials > 0
        is_one_each = cells.groups == cells.channels == cells.count
        self.concludes_groups = finishes and formula.concludes and is_one_each
        self.workspace_bytes = _RECORD_BYTES * (self.finished + finishes * cells.groups)

    def _merging(self, records: _Records, block: int) -> Argument:
        targets, run, runs, start = records
        lanes = Scalar(records.lanes_log2(block), "int32")
        channels = indexer(self.cells.by_channel)
        places = (targets, run * runs, start, targets * run, divisor(run), self.finished)
        return *places, lanes, channels

    def _launch(
        self, name: str, defines: Config, tiles: int, arguments: Sequence[Argument]
    ) -> Launch:
        cells, formula = self.cells, self.cells.formula
        lists = zip(
            ("INPUTS", "OUTPUTS", "PARAMETERS"),
            (formula.inputs, formula.outputs, formula.parameters),
            strict=True,
        )
        macros = {
            **formula.defines,
            **defines,
            **{macro: operand_list(cells.problem, cells.tensors, names) for macro, names in lists},
            "CENTRES": formula.centres,
            "CONCLUDES": self.concludes_groups and (name == "finish" or defines.get("OWNS", False)),
            "CHANNEL_RANK": len(cells.by_channel),
        }
        source = KERNELS / "channels" / f"{name}.hip"
        kernel = named_kernel(cells.problem, source, f"channels_{name}", macros, [formula.source])
        workspace = Scratch.WORKSPACE if self.workspace_bytes else None
        buffers = [*cells.tensors, workspace, *formula.buffers]
        arguments = [*(formula.arguments or _EMPTY_STRUCT), *arguments]
        return Launch(kernel, min(tiles, MAX_GRID), int(defines["BLOCK"]), buffers, arguments)

    def _merge(self, name: str, records: _Records) -> Launch:
        block = 1024 if records.run * records.runs > 2**12 else 256
        tiles = ceil_div(records.targets, block >> records.lanes_log2(block))
        return self._launch(name, {"BLOCK": block}, tiles, [self._merging(records, block)])

    def finish(self) -> Launch:
        return self._merge("finish", self.of_groups)

    def conclusion(self) -> list[Launch]:
        cells = self.cells
        if not cells.formula.concludes or self.concludes_groups:
            return []
        run, start = (1, self.finished) if cells.formula.centres else (self.partials, 0)
        return [self._merge("conclude", _Records(cells.channels, run, cells.samples, start))]

    def sweep(self, name: str, sweep: Sweep, stage: Stage, config: Config) -> Launch:
        cells, first, block = self.cells, self.cells.layouts[0], int(config["block"])
        defines: Config = {
            "RAGGED": sweep.is_ragged,
            "INDEX": "i32" if cells.is_narrow else "i64",
            "BLOCK": block,
            "ITEMS": sweep.items,
            "BLOCKS_A_UNIT": sweep.blocks,
            "VECTOR": sweep.vector,
            "GATHERS": stage != "write",
            "WRITES": stage != "gather",
            "OWNS": stage == "own",
            "FINISHES": cells.formula.finishes,
            "ALIKE": len(cells.layouts) == 1,
            "CELL_RANK": len(sweep.kept),
            "ALONG_RANK": len(sweep.along),
        }
        narrow, span = cells.is_narrow, first.span.stop // first.itemsize if sweep.is_ragged else 0
        sizes = (count(sweep.kept), count(sweep.along), sweep.tiles, sweep.steps, sweep.tile_groups)
        geometry = (
            *(index(size, narrow) for size in (*sizes, cells.along[0].size, span)),
            divisor(sweep.parts, narrow),
            indexer(sweep.kept, narrow),
            indexer(sweep.along, narrow),
        )
        # As a struct that is aligned as pointers are, it has the padding of the kernel's own.
        arguments = [(self._merging(self.of_groups, block), geometry, sweep.arguments)]
        return self._launch(name, defines, sweep.tiles, arguments)


class ChannelSolver(Solver):
    """One way to walk cells, for any operator that has a formula for them and any strides."""

    operators = (ChannelwiseOperator,)

    @abstractmethod
    def preference(self, cells: Cells) -> float: ...

    @abstractmethod
    def guess(self, cells: Cells) -> Config: ...

    @abstractmethod
    def space(self, cells: Cells) -> Iterable[Config]: ...

    @abstractmethod
    def sweep(self, cells: Cells, stage: Stage, config: Config, device: Device) -> Sweep: ...

    @classmethod
    def is_for(cls, operator: type[Operator]) -> bool:
        return super().is_for(operator) and is_written_for(operator, "channel_formula")

    def declines(self, problem: Problem, device: Device) -> str | None:
        return None if cells_of(problem) else "this direction gathers nothing over channels"

    def priority(self, problem: Problem, device: Device) -> float:
        cells = _served(problem)
        return self.preference(cells) / (2.5 if cells.suit_shared_memory else 1)

    def configs(self, problem: Problem, device: Device) -> Iterable[Config]:
        cells = _served(problem)
        if not cells.count * cells.length:
            return [{}]
        return guess_first(self.guess(cells), lambda: self.space(cells))

    def plan(self, problem: Problem, device: Device, config: Config) -> Plan:
        cells, walk = _served(problem), self.name.rpartition(".")[2]
        formula = cells.formula
        if not cells.count * cells.length:
            return _sums_of_nothing(cells)
        stages: list[Stage]
        if formula.finishes:
            stages = ["own"] if config["phase"] == "own" else ["gather", "write"]
        else:
            stages = ["write" if not formula.concludes else "both" if cells.writes else "gather"]
        sweeps = [self.sweep(cells, stage, config, device) for stage in stages]
        launcher = _Launcher(cells, 0 if stages == ["write"] else sweeps[0].parts * sweeps[0].folds)
        launches = [
            launcher.sweep(walk, *each, config) for each in zip(sweeps, stages, strict=True)
        ]
        if len(launches) > 1:
            launches.insert(1, launcher.finish())
        return Plan([*launches, *launcher.conclusion()], launcher.workspace_bytes)


def _sums_of_nothing(cells: Cells) -> Plan:
    """Parameters' gradients are zero, and running statistics stay as they are."""
    has_sums = cells.channels and not cells.formula.centres
    return Plan(_Launcher(cells, 0).conclusion() if has_sums else [])


def _served(problem: Problem) -> Cells:
    cells = cells_of(problem)
    assert cells
    return cells
