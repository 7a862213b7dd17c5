"""Running a few lines of HIP on the emulator."""

import miopy
from miopy.arrays import view
from miopy.runtime.invoker import Invoker


def launch(source, *arrays, grid=1, block=64, arguments=(), device=0):
    """Run the kernel named `kernel` in the file `source`."""
    views = {f"array{i}": view(array, "array") for i, array in enumerate(arrays)}
    plan = miopy.Plan(
        [miopy.Launch(miopy.Kernel(source, "kernel"), grid, block, [*views], arguments)]
    )
    layouts = {name: each.layout for name, each in views.items()}
    Invoker.of(miopy.Handle("cpu", device)._context, plan, layouts)(
        [v.pointer for v in views.values()], 0
    )


def written(folder, parameters, body, before=""):
    path = folder / "kernel.hip"
    path.write_text(f'{before}\nextern "C" __global__ void kernel({parameters}) {{ {body} }}\n')
    return path
