"""A wholly new operator, with a solver that its entry point names as a class."""

from pathlib import Path

import miopy


class Scale(miopy.Operator):
    """factor * input."""

    op = "scale"
    differentiable = ("input",)

    input: miopy.TensorDescriptor
    factor: float = 2.0

    def backward_inputs(self):
        return {}

    def reference(self, arrays):
        return {"output": miopy.Answer(self.factor * arrays["input"])}

    def reference_backward(self, arrays):
        return {"grad_input": miopy.Answer(self.factor * arrays["grad_output"])}


class ScaleBlock(miopy.Solver):
    name = "scale.block"
    operators = (Scale,)

    def declines(self, problem, device):
        if not all(tensor.is_contiguous for tensor in problem.operands.values()):
            return "an operand is not contiguous"
        return None

    def configs(self, problem, device):
        return [{"block": 64}, {"block": 128}]

    def plan(self, problem, device, config):
        read, written = problem.operands.values()
        types = {"FROM": miopy.element_type(read.dtype), "TO": miopy.element_type(written.dtype)}
        kernel = miopy.Kernel(Path(__file__).with_name("scale.hip"), "scale", types)
        arguments = [read.size, problem.operator.factor]
        return miopy.Plan(
            [miopy.Launch(kernel, 1, config["block"], [*problem.operands], arguments)]
        )
