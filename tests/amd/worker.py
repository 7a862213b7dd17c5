"""The process in which the stand-in is HIP. hip-python binds one runtime for a process's life."""

import functools
import gc
import os
import traceback
import warnings

import miopy
from miopy.execution.cache import forget_choices
from miopy.runtime import backends


@functools.cache
def _stand_in(folder):
    from .stand_in import StandIn

    stand_in = StandIn(folder)
    # This points the bindings at it, also for a test that calls them before miopy does.
    backends.compiler("hip")
    return stand_in


def run(test, arguments, folder, variables):
    """Call a test with the stand-in as `hip`, and return the report of its failure, or None."""
    os.environ.clear()
    os.environ.update(variables)
    forget_choices()
    hip = _stand_in(folder)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", miopy.MiopyWarning)
            test(**arguments | {"hip": hip})
        forget_choices()
        gc.collect()
        assert not hip.complaints
        assert not hip.failures, "an injected error was never met"
        assert not hip.objects, "streams, events or graphs have leaked"
        assert not hip.thread.capture_mode, "the capture mode was not restored"
    except BaseException:  # pytest's own failures are no Exceptions
        return "\n".join([*hip.complaints, traceback.format_exc()])
    finally:
        hip.reset()
    return None
