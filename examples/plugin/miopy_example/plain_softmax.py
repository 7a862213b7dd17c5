from pathlib import Path

import miopy

SOURCE = Path(__file__).with_name("plain_softmax.hip")
LONGEST = 8192


@miopy.register_solver
class PlainSoftmax(miopy.Solver):
    name = "example.plain_softmax"
    operators = (miopy.Softmax,)

    def declines(self, problem, device):
        if isinstance(problem, miopy.Backward) or (problem.alpha, problem.beta) != (1, 0):
            return "it computes only the plain forward"
        if not all(t.dtype == "float32" and t.is_contiguous for t in problem.operands.values()):
            return "an operand is not contiguous float32"
        if problem.axis != len(problem.input.shape) - 1:
            return "it works only along the last dim"
        length = problem.input.shape[-1]
        if not (length <= LONGEST and 0 < problem.input.size < 2**22 * length):
            return "the rows are empty, too long or too many"
        return None

    def configs(self, problem, device):
        return [{"block": block} for block in (256, 64, 1024)]

    def plan(self, problem, device, config):
        length, block = problem.input.shape[-1], config["block"]
        launch = miopy.Launch(
            miopy.Kernel(SOURCE, "plain_softmax", {"BLOCK": block}),
            grid=problem.input.size // length,
            block=block,
            buffers=["input", "output"],
            arguments=[miopy.Scalar(length, "int32")],
            shared_bytes=4 * length,
        )
        return miopy.Plan([launch])
