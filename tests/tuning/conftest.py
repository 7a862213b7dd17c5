from execution.fixtures import no_solvers, on_the_emulator, restart, timings  # noqa: F401
