"""What hiprtc and NVRTC share: they have one interface under two prefixes."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

from miopy.errors import BackendError, CompileError
from miopy.runtime.backend import Attempt, Compiler
from miopy.runtime.source import Source


class RuntimeCompiler(Compiler):
    prefix: ClassVar[str]
    remedy: ClassVar[str]
    code_name: ClassVar[str]
    """What the interface calls a compiled program."""

    def __init__(self, api: Any) -> None:
        self._api = api
        try:
            self.version = self._version()
        except (RuntimeError, OSError) as error:
            raise BackendError(
                f"{self.prefix} cannot be loaded ({error}): {self.remedy}"
            ) from error

    def _version(self) -> str:
        return "{}.{}".format(*self._call("Version"))

    @abstractmethod
    def _compile_program(self, program: Any, options: list[bytes]) -> int:
        """Compile, and return the status."""

    @abstractmethod
    def _destroy(self, program: Any) -> None: ...

    def attempts(self, source: Source, arch: str) -> Iterator[Attempt]:
        yield self._attempt(source, arch)
        if source.with_language:
            yield self._attempt(source.with_language, arch)

    def _attempt(self, source: Source, arch: str, *extra: str) -> Attempt:
        target = f"--gpu-architecture={self.target(arch).arch}"
        return Attempt(source, arch, (*self.options, *extra, target))

    def _explained(self, log: str) -> str:
        """The log of a failure, with whatever else is known of its cause."""
        return log or f"{self.prefix} gives no reason."

    def run(self, attempt: Attempt, result: str = "") -> bytes:
        source, arch, options = attempt
        names, texts = ([header[part].encode() for header in source.headers] for part in (0, 1))
        (program,) = self._call(
            "CreateProgram", source.text.encode(), b"kernel.hip", len(names), texts, names
        )
        try:
            if self._compile_program(program, [option.encode() for option in options]):
                log = self._read(program, "ProgramLog").decode(errors="replace").strip("\0\n")
                raise CompileError(
                    f"{source.entry} does not compile for {arch}:\n{self._explained(log)}"
                )
            return self._read(program, result or self.code_name)
        finally:
            self._destroy(program)

    def _call(self, name: str, *arguments: Any) -> list[Any]:
        status, *results = getattr(self._api, self.prefix + name)(*arguments)
        if status:
            raise BackendError(f"{self.prefix}{name} failed with {status.name}")
        return list(results)

    def _read(self, program: Any, what: str) -> bytes:
        (size,) = self._call(f"Get{what}Size", program)
        buffer = bytearray(size)
        if size:
            self._call(f"Get{what}", program, buffer)
        return bytes(buffer)
