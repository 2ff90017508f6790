"""Errors and warnings, and the pieces of their messages."""

import difflib
import reprlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from scaling.printing import harmless, one_line

# About a screenful.
_MOST_PROBLEMS_SHOWN = 20


class InputError(ValueError):
    """A mistake in a user's file or arguments. Its message gives the place, the cause and the way out."""

    def __str__(self) -> str:
        return harmless(super().__str__())


class BudgetTooSmall(InputError):
    """A budget that pays for less than one step."""


class LaunchError(RuntimeError):
    """Workers cannot start or be submitted. No run is at fault."""


class ScalingWarning(UserWarning):
    """Input that is valid, but probably not what the user meant."""

    def __str__(self) -> str:
        return harmless(super().__str__())


@contextmanager
def located(place: object) -> Iterator[None]:
    """Put a place, such as a file name, in front of any InputError raised inside."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{place}: {error}") from None


class Problems:
    """The mistakes in one input, gathered so that they can be mended in one go."""

    def __init__(self) -> None:
        # The keys are the messages, in order and without repeats.
        self.messages: dict[str, None] = {}

    def add(self, problem: str) -> None:
        self.messages[problem] = None

    @contextmanager
    def noted(self, place: object = "") -> Iterator[None]:
        """Keep an InputError that is raised inside, and go on after the block."""
        try:
            yield
        except InputError as error:
            self.add(f"{place}: {error}" if place != "" else str(error))

    def raise_any(self) -> None:
        messages = list(self.messages)
        if not messages:
            return
        if len(messages) == 1:
            raise InputError(messages[0])
        lines = messages[:_MOST_PROBLEMS_SHOWN]
        if len(messages) > len(lines):
            lines.append("and more")
        raise InputError(f"{len(messages)} problems:" + "".join(f"\n  - {line}" for line in lines))


def shown(value: object) -> str:
    """Quote a user's value, shortened so that a huge or self-referring one cannot flood a message."""
    brief = reprlib.Repr()
    brief.maxstring = 80
    brief.maxlevel = 2
    return brief.repr(value)


def listed(items: Iterable[object], last: str = "or") -> str:
    """Join items as in '2, 4 or 7'."""
    *head, tail = [one_line(item) for item in items] or ["none"]
    return f"{', '.join(head)} {last} {tail}" if head else tail


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def first_line(error: BaseException) -> str:
    """Return the start of another library's error, for a message of ours."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def suggestion(word: object, choices: Iterable[str], otherwise: str | None = None) -> str:
    """Name the closest choice to a misspelt word. Where none is close, say `otherwise`, or list them all."""
    by_lower = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(str(word)[:100].lower(), by_lower, n=1, cutoff=0.7)
    if close:
        return f"Did you mean {by_lower[close[0]]!r}?"
    return f"Use {listed(by_lower.values())}." if otherwise is None else otherwise


def require(is_right: object, name: str, value: object, wanted: str) -> None:
    """Refuse a wrong argument, and say what is `wanted` in its place."""
    if not is_right:
        raise InputError(f"{name} cannot be {shown(value)}. Give {wanted}.")
