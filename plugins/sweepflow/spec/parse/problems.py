"""Collects a file's errors and warnings, each with its place and a fix."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice

from sweepflow.errors import Problem, SpecError
from sweepflow.spec.parse.values import Place
from sweepflow.util import words


class Mistake(Exception):
    """Raised where something is found wrong; whoever knows the place adds it on the way up."""

    def __init__(self, message: str, fix: str = "", place: Place | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.fix = fix
        self.place = place
        # Mistakes with one place and topic are the same mistake, met at different points of a matrix.
        self.topic: str | None = None
        # Whether it is a mistake whatever the environment will hold when the job starts.
        self.certain = False

    def at(self, place: Place, topic: str | None = None) -> "Mistake":
        self.place = self.place or place
        self.topic = self.topic or topic
        return self

    def about(self, topic: str) -> "Mistake":
        self.topic = topic
        return self


class TooLarge(Mistake):
    """A limit is passed."""


class Abandoned(Exception):
    """This cannot be worked out, because of a mistake that has been reported already."""


class Problems:
    """Collects what is wrong, so that the user hears of all of it at once, and of each thing once."""

    def __init__(self, file: str) -> None:
        self.whole_file = Place(file, None)
        self._errors: dict[tuple[Place, str], Problem] = {}
        self._warnings: dict[Problem, None] = {}
        self.lets_last_key_win = False

    def report(self, mistake: Mistake) -> None:
        place = mistake.place or self.whole_file
        problem = Problem(place.file, place.line, mistake.message, mistake.fix)
        self._errors.setdefault((place, mistake.topic or mistake.message), problem)

    def error(self, place: Place, message: str, fix: str, topic: str | None = None) -> None:
        self.report(Mistake(message, fix).at(place, topic))

    def warn(self, place: Place, message: str, fix: str) -> None:
        self._warnings[Problem(place.file, place.line, message, fix)] = None

    @contextmanager
    def at(self, place: Place, topic: str | None = None) -> Iterator[None]:
        """Report a mistake made in the block, and go on after it."""
        try:
            yield
        except Mistake as mistake:
            self.report(mistake.at(place, topic))
        except Abandoned:
            pass

    @contextmanager
    def last_key_wins(self) -> Iterator[None]:
        """Make a key that is given twice a warning, within the block."""
        self.lets_last_key_win = True
        try:
            yield
        finally:
            self.lets_last_key_win = False

    @property
    def found(self) -> bool:
        return bool(self._errors)

    @property
    def many(self) -> bool:
        """Return whether there are so many that a search for the best fix is not worth its time."""
        return len(self._errors) > 20

    @property
    def warnings(self) -> tuple[Problem, ...]:
        return tuple(self._warnings)

    def as_error(self) -> SpecError:
        return SpecError(sorted(self._errors.values(), key=lambda problem: (problem.file, problem.line or 0)))


def closest(name: str, known: Iterable[object]) -> str | None:
    """Return the name that was probably meant. Only the first 2,000 count, since a file may ask often."""
    return words.closest(name, islice(known, 2000), cutoff=0.7)


def suggest(name: str, known: Iterable[object], otherwise: str = "remove it") -> str:
    """Return the fix for an unknown name: the one that was probably meant, or else those there are."""
    names = [str(other) for other in known]
    if match := closest(name, names):
        return f"did you mean '{match}'?"
    if not names:
        return otherwise
    return "use one of: " + ", ".join(names[:40]) + (", ..." if len(names) > 40 else "")
