"""`miopy run --config`: finding the config that a user's settings mean."""

import itertools
import re
from collections.abc import Iterable, Sequence

from miopy.cli.console import config_text
from miopy.errors import MiopyError
from miopy.execution.choice import Choice, planned
from miopy.plan import Config, Device
from miopy.problems import Problem

_SETTING = re.compile(r"""["']?([^\s,=:"']+)["']?\s*[=:]\s*["']?([^\s,"']+)["']?[\s,]*""")
_MOST_SHOWN = 12


def _settings(text: str) -> dict[str, str]:
    """As miopy prints them; or with commas; or as a dict in JSON or Python."""
    listed = text.strip().removeprefix("{").removesuffix("}").strip()
    settings = _SETTING.findall(listed)
    if _SETTING.sub("", listed) or len(dict(settings)) < len(settings):
        raise MiopyError(f"--config: expected settings such as 'block=256 items=4', got {text!r}")
    return dict(settings)


def _offer(space: Sequence[Config]) -> str:
    values: dict[str, dict[int | str, None]] = {}
    for name, value in itertools.chain.from_iterable(config.items() for config in space):
        values.setdefault(name, {})[value] = None
    ranges = (f"{name}={'|'.join(map(str, taken))}" for name, taken in values.items())
    if len(space) > _MOST_SHOWN:
        return f"some combinations of {' '.join(ranges)}, which `miopy find --exhaustive` lists"
    return "; ".join(map(config_text, space)) or "no settings"


def pinned(problem: Problem, device: Device, choices: Iterable[Choice], text: str) -> Choice:
    """Of the best solver that has such configs, the nearest to the one that it would take."""
    wanted, offers = _settings(text), []
    for usual in choices:
        space = list(usual.solver.configs(problem, device))
        fitting = [c for c in space if wanted.items() <= {k: str(v) for k, v in c.items()}.items()]
        if fitting:
            config = max(fitting, key=lambda each: len(each.items() & usual.config.items()))
            return (
                usual if config == usual.config else planned(problem, device, usual.solver, config)
            )
        offers.append(f"{usual.solver.name} has {_offer(space)}")
    raise MiopyError("\n  ".join([f"--config: no config for this problem has {text!r}:", *offers]))
