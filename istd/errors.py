"""Failures that a user can act on. The command line prints them without a traceback."""

from collections.abc import Sequence


class IstdError(Exception):
    """The work could not be finished, and the message says why."""

    exit_code = 1


class InputError(IstdError, ValueError):
    """A file or an option is wrong, and the message names it."""

    exit_code = 2


def refuse_all(problems: Sequence[str]) -> None:
    """Raise one error that lists every problem, so that the user can mend them in one go."""
    if len(problems) == 1:
        raise InputError(problems[0])
    if problems:
        raise InputError(f"{len(problems)} problems:\n" + "\n".join(f"  {problem}" for problem in problems))
