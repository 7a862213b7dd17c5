"""Every error and warning that miopy raises, a bad descriptor's ValidationError aside."""


class MiopyError(Exception):
    """The base of miopy's errors."""


class OperandError(MiopyError, ValueError):
    """An array does not fit the problem that it was passed for."""


class NoSolverError(MiopyError):
    """No solver serves a problem. The message gives each one's reason."""


class BackendError(MiopyError, RuntimeError):
    """A backend is missing, or one of its calls failed."""


class OutOfMemoryError(BackendError):
    """The device has too little free memory."""


class CompileError(MiopyError):
    """A kernel did not compile. The message holds the compiler's log."""


class VerificationError(MiopyError, AssertionError):
    """A result differs from the reference by more than the accuracy contract allows."""


class TargetOutOfRange(MiopyError, IndexError, RuntimeError):
    """A class index was negative or past the last class, and was not `ignore_index`.

    PyTorch raises an IndexError for some losses, and a RuntimeError for others.
    """

    def __init__(self, index: int, classes: int) -> None:
        super().__init__(index, classes)
        self.index = index
        self.classes = classes

    def __str__(self) -> str:
        return (
            f"target: class index {self.index} is out of range for {self.classes} classes; "
            f"expected 0 <= index < {self.classes}, or ignore_index if the loss has one"
        )


class MiopyWarning(UserWarning):
    """miopy worked around something that its user should know of."""
