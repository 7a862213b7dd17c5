from pathlib import Path

import numpy as np

import miopy

SOURCE = Path(__file__).with_name("normalize.hip")


class Normalize(miopy.Operator):
    """Each row along the last dim, divided by sqrt(its sum of squares + eps)."""

    op = "normalize"
    differentiable = ("input",)

    input: miopy.TensorDescriptor
    eps: float = 1e-12

    @staticmethod
    def peer(input, eps):
        return input * (input.square().sum(-1, keepdim=True) + eps).rsqrt()

    def check(self):
        if not self.input.shape or "float" not in self.input.dtype:
            raise ValueError(f"input: expected floats of rank 1 or more, got {self.input}")

    def default_saved(self):
        return miopy.TensorDescriptor(shape=self.input.shape[:-1])  # each row's scale

    def scale(self, x):
        return 1 / np.sqrt(np.sum(x * x, axis=-1, keepdims=True) + self.eps)

    def reference(self, arrays):
        return {"output": miopy.Answer(arrays["input"] * self.scale(arrays["input"]))}

    def reference_backward(self, arrays):
        x, g, scale = arrays["input"], arrays["grad_output"], self.scale(arrays["input"])
        dot, room = (np.sum(each, axis=-1, keepdims=True) for each in (x * g, np.abs(x * g)))
        terms = scale * np.abs(g) + scale**3 * np.abs(x) * room
        return {"grad_input": miopy.Answer(scale * g - scale**3 * x * dot, terms)}


@miopy.register_solver
class BlockARow(miopy.Solver):
    name = "example.normalize"
    operators = (Normalize,)

    def declines(self, problem, device):
        if not all(tensor.is_contiguous for tensor in problem.operands.values()):
            return "an operand is not contiguous"
        return None

    def plan(self, problem, device, config):
        operands, forward = problem.operands, problem.operator
        rows, length = operands["saved"].size, forward.input.shape[-1]
        is_backward = isinstance(problem, miopy.Backward)
        defines = {name.upper(): miopy.element_type(t.dtype) for name, t in operands.items()}
        name = "normalize_backward" if is_backward else "normalize"
        kernel = miopy.Kernel(SOURCE, name, defines | {"BLOCK": 128, "BACKWARD": is_backward})
        buffers = ["saved", "grad_output", "grad_input"] if is_backward else ["output", "saved"]
        arguments = [rows, length] if is_backward else [rows, length, forward.eps]
        launch = miopy.Launch(kernel, min(rows, 2**20), 128, ["input", *buffers], arguments)
        return miopy.Plan([launch] if rows else [])
