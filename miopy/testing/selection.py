"""Choosing cases by their names, with the patterns of `--gtest_filter`."""

from fnmatch import fnmatchcase

from miopy.errors import MiopyError
from miopy.runtime.handle import Handle
from miopy.testing.tiers import Case, cases


def _patterns(text: str) -> list[str]:
    """`*` and `?` are the only wildcards."""
    return [each.strip().replace("[", "[[]") for each in text.split(":") if each.strip()]


def selected(handle: Handle, full: bool, filter: str | None) -> dict[str, Case]:
    """By name. `filter` is WANTED[-UNWANTED], each of them patterns between colons."""
    device = "CPU" if handle.backend == "cpu" else "GPU"
    wanted, unwanted = map(_patterns, (filter or "").partition("-")[::2])

    def matching(full: bool) -> dict[str, Case]:
        named = ((case.name(device), case) for case in cases(full=full))
        return {
            name: case
            for name, case in named
            if any(fnmatchcase(name, each) for each in wanted or ["*"])
            and not any(fnmatchcase(name, each) for each in unwanted)
        }

    if chosen := matching(full or any(each.startswith("Full") for each in wanted)):
        return chosen
    hint = f"a pattern must match the whole of a name, such as {cases()[0].name(device)}"
    if matching(full=True):
        hint = "some of the Full tier do"
    raise MiopyError(f"filter: no case matches {filter!r}; {hint}")
