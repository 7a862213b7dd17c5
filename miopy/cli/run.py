"""`miopy run` and `miopy driver`: run problems, verify them and time them."""

import statistics
import time
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from miopy.bench.traffic import fewest_bytes
from miopy.cli import miopen, npy, options, shared_options
from miopy.cli.console import config_text, counted, device_text, unit_of_time
from miopy.cli.miopen_bases import BASES
from miopy.cli.pinning import pinned
from miopy.dtypes import Array
from miopy.execution.choice import ranked
from miopy.execution.solution import Solution
from miopy.problems import Problem
from miopy.problems.command import command_line
from miopy.runtime.handle import Handle
from miopy.tuning import samples
from miopy.tuning.trial import Trial

_EMULATED = ", which say nothing of a GPU"


def _choose(
    problem: Problem, handle: Handle, solver: str | None, verifies: bool, config: str = ""
) -> Solution:
    """What `execute` would take, which is printed before anything can fail on the device."""
    choices = ranked(problem, handle.properties, solver)
    choice = pinned(problem, handle.properties, choices, config) if config else next(choices)
    if not verifies:
        choice.expect_sound(problem)
    solution = Solution(problem, choice, handle.properties, handle)
    _print("problem", command_line(problem))
    _print("backend", device_text(handle))
    _print("solver", f"{solution.solver} {config_text(solution.config)}".strip())
    return solution


def _print(title: str, text: str) -> None:
    print(f"{title:<11}{text}", flush=True)


def _operands(
    problem: Problem, given: dict[str, Array], seed: int
) -> tuple[dict[str, Array], dict[str, Array]]:
    """All the data; and by their files' names, the random operands among a user's own."""
    operands = samples.sample(problem, seed)
    if given and "grad_output" in operands and not operands["grad_output"].shape:
        given = {"grad_output": np.ones(())} | given  # the loss's own gradient
    npy.replace(operands, given)
    drawn = {
        f"{name}_before" if name in problem.outputs else name: array
        for name, array in operands.items()
        if given and name not in given
    }
    return operands, drawn


def _verify(trial: Trial, solution: Solution, wanted: bool) -> None:
    if not wanted:
        trial.run(solution)
        return _print("verified", "no")
    trial.verify(solution)
    nans = sum(np.count_nonzero(np.isnan(answer.value)) for answer in trial.answers().values())
    caveat = f", which is NaN in {counted(int(nans), 'element')}" if nans else ""
    _print("verified", f"yes, against the float64 reference{caveat}")


def _time(trial: Trial, solution: Solution, handle: Handle, measurements: int = 1) -> None:
    time_us = statistics.median(trial.time(solution) for _ in range(measurements))
    size = fewest_bytes(solution.problem)
    rate, is_emulated = size / time_us / 1e3 if time_us else 0, handle.backend == "cpu"
    _print("time", f"{time_us:,.2f} {unit_of_time(handle)}{_EMULATED * is_emulated}")
    _print("bandwidth", f"{rate:,.3f} GB/s{' on the emulator' * is_emulated}, for {size:,} bytes")


def run(
    context: typer.Context,
    args: shared_options.Args = None,
    backend: shared_options.Backend = None,
    device: shared_options.DeviceIndex = 0,
    solver: shared_options.SolverName = None,
    config: Annotated[
        list[str] | None,
        typer.Option(metavar="'NAME=VALUE ...'", help="Use the config with these settings."),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="For the random data.")] = 0,
    data: Annotated[
        list[str] | None,
        typer.Option(metavar="OPERAND=FILE", help="Read an operand from a .npy file. Repeatable."),
    ] = None,
    results: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Write each result there, as NAME.npy.")
    ] = None,
    verify: Annotated[bool, typer.Option(help="Check against the float64 reference.")] = True,
    help: shared_options.Help = False,
) -> None:
    """Run one problem, verify it and time it."""
    if help:
        shared_options.show_problem_help(context, args)
    if args and config and options.has_own_config(args[0]):
        args, config = [*args, *(f"{options.CONFIG}={value}" for value in config)], None
    paths = npy.paths_of(data or ())
    arrays = {name: npy.load(path) for name, path in paths.items()}
    problem = options.parse(args or (), {name: npy.layout_of(a) for name, a in arrays.items()})
    operands, drawn = _operands(problem, arrays, seed)
    if results:
        npy.expect_room(results, problem.outputs, drawn, paths)
    handle = Handle(backend, device)
    solution = _choose(problem, handle, solver, verify, " ".join(config or ()))
    if drawn:
        _print("random", ", ".join(drawn))
    with Trial(problem, handle, operands, is_given=bool(arrays)) as trial:
        if results:  # first, since wrong ones are the most worth a look
            npy.save(results, trial.run(solution) | drawn)
        _verify(trial, solution, verify)
        _time(trial, solution, handle)


def driver(
    context: typer.Context,
    args: shared_options.Args = None,
    backend: shared_options.Backend = None,
    device: shared_options.DeviceIndex = 0,
    solver: shared_options.SolverName = None,
    help: shared_options.Help = False,
) -> None:
    """Run an MIOpenDriver command line."""
    if help and args:
        shared_options.show_help(context, f"Flags of {args[0]}", list(miopen.flags_of(args[0])))
    if help:
        names = ((name, f"{name}fp16, {name}bfp16") for name in BASES)
        shared_options.show_help(context, "Operators, in float32 and in the 16-bit types", names)
    command = miopen.parse(args or ())
    handle = Handle(backend, device)
    for index, problem in enumerate(command.problems):
        if index:
            print()
        solution = _choose(problem, handle, solver, command.verify)
        with Trial(problem, handle) as trial:
            _verify(trial, solution, command.verify)
            if command.time:
                _time(trial, solution, handle, command.iterations)
            if command.wall:
                start = time.perf_counter()
                for _ in range(command.iterations):
                    trial.run(solution)
                wall_us = 1e6 * (time.perf_counter() - start) / command.iterations
                _print("wall", f"{wall_us:,.2f} {unit_of_time(handle)}, with set-up and copies")
