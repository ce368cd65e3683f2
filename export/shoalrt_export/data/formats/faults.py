"""Saying which file is at fault, and why."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import ValidationError

from shoalrt.errors import InputError
from shoalrt.validation import first_problem


class Fault(Exception):
    """A cause and its remedy, raised where the file is not known. `blame` adds the file."""


@contextmanager
def blame(place: Path | str) -> Iterator[None]:
    """Report what goes wrong inside as an `InputError` about `place`."""
    try:
        yield
    except Fault as fault:
        raise InputError(f"{place}: {fault}") from None
    except ValidationError as error:
        raise InputError(f"{place}: {first_problem(error)}. Correct that entry.") from None
    except UnicodeError:
        raise InputError(f"{place}: not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise InputError(f"{place}: nested too deeply for a label file. Export it again.") from None
    except OSError as error:
        raise InputError(f"{place}: cannot be read ({error.strerror}). Check the path.") from None
