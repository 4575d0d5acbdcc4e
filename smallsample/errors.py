"""The exception for invalid input, and helpers that format error messages."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
lazy import difflib


class InputError(ValueError):
    """Invalid input: an argument, a file, a study, or the result of a user's function.

    The message names the location and the cause, so the command line prints it without a traceback.

    Examples
    --------
    >>> import smallsample as ss
    >>> try:
    ...     ss.laplace([1, 5], 4)
    ... except ss.InputError as error:
    ...     print(error)
    successes[1] is 5, but cannot be more than the trials
    """


def build_unknown_name_error(category: str, name: object, choices: Collection[str]) -> InputError:
    """Build the error for a `name` that is not in `choices`, suggesting the closest match."""
    matches = difflib.get_close_matches(str(name).lower(), choices, n=1)
    hint = f"did you mean {matches[0]!r}? " if matches else ""
    return InputError(f"unknown {category} {name!r}; {hint}choose from {format_list(choices, 24)}")


def format_list(items: Collection[object], max_items: int = 12) -> str:
    """Join the first `max_items` of `items` with commas, and count the remainder."""
    text = ", ".join(str(item) for item in list(items)[:max_items])
    return text if len(items) <= max_items else f"{text} and {len(items) - max_items:,} more"


def format_error(error: BaseException) -> str:
    """Format `error` without a traceback. Only unexpected exceptions show their type."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"


@contextmanager
def error_context(location: object) -> Iterator[None]:
    """Prefix `location` to the message of any `InputError` that the block raises."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{location}: {error}") from None


@contextmanager
def exit_on_input_error() -> Iterator[None]:
    """Exit the process with a short message if the block raises `InputError` or `OSError`."""
    try:
        yield
    except (InputError, OSError) as error:
        raise SystemExit(f"error: {format_error(error)}") from None
