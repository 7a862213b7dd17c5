"""Solvers of one small problem, whose configs say how slow, wrong or greedy they are."""

from pathlib import Path

import numpy as np

import miopy

SOURCE = Path(__file__).with_name("square.hip")
SLOW = {"spins": 20_000_000}

INPUT, TARGET = np.random.default_rng(0).standard_normal((2, 48), np.float32)
PROBLEM = miopy.MSELoss(input=INPUT, target=TARGET, reduction="none")


def toy(name, *configs, priority=0, source=SOURCE, **members):
    def plan(self, problem, device, config):
        size = problem.input.size
        launch = miopy.Launch(
            miopy.Kernel(source, "square"),
            grid=config.get("grid", -(-size // 64)),
            block=config.get("block", 64),
            buffers=["input", "target", "output", miopy.Scratch.COUNTER],
            arguments=[size, *(config.get(key, 0) for key in ("spins", "bias", "litter"))],
        )
        return miopy.Plan([launch], config.get("workspace", 0))

    usual = {
        "name": name,
        "operators": (miopy.MSELoss,),
        "plan": plan,
        "priority": lambda *_: priority,
        "configs": lambda *_: configs or [{}],
    }
    return miopy.register_solver(type("Toy", (miopy.Solver,), usual | members))


def assert_solves(solution=None, **options):
    """Run PROBLEM, by `solution` or by whichever `execute` chooses."""
    arrays = {"input": INPUT, "target": TARGET}
    result = solution.execute(**arrays) if solution else miopy.execute(PROBLEM, **arrays, **options)
    np.testing.assert_allclose(result["output"], (INPUT - TARGET) ** 2, rtol=1e-6)


def names(solutions):
    return [solution.solver for solution in solutions]


def raises(error):
    def member(*_):
        raise error

    return member
