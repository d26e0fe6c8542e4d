"""tritlab's errors and warnings. Each message names the cause and, where there is one, the way out."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType

#: The package tritlab_runtime is built from these same modules, but for those above `runtime` and for `export`.
IS_RUNTIME_ONLY = __package__ != "tritlab"


class Error(Exception):
    """The base of every error that tritlab raises on purpose."""


class InputError(Error, ValueError):
    """An argument, a setting or a piece of data cannot be used."""


class ContextFullError(InputError):
    """A language model has no room for more tokens."""


class FileError(Error):
    """A file is missing, damaged, of another kind, or cannot be written."""


class CompileError(Error):
    """A model holds something that a program cannot express."""


class MissingExtraError(Error, ImportError):
    """An optional dependency is not installed."""


class OutOfMemoryError(Error, MemoryError):
    """The machine or its accelerator has too little memory for a job."""


class InexactWarning(UserWarning):
    """A program's outputs can differ from its model's."""


class UnfinishedAnnealingWarning(UserWarning):
    """A model was compiled while its quantizers were still soft."""


class LostColumnWarning(UserWarning):
    """Quantizing a model's input makes some of its columns constant."""


@contextmanager
def memory_errors(advice: str) -> Iterator[None]:
    """Turn Python's, NumPy's and torch's ways of running out of memory into one error that gives `advice`."""
    try:
        yield
    except Error:
        raise
    except (MemoryError, RuntimeError) as error:
        # On the CPU and on MPS, torch has no class for it.
        signs = "can't allocate memory", "out of memory", "bad_alloc"
        if not isinstance(error, MemoryError) and not any(sign in str(error) for sign in signs):
            raise
        raise OutOfMemoryError(f"there is not enough memory. {advice}") from error


def unknown(what: str, name: object, known: Iterable[str]) -> InputError:
    """Return the error for a name that is not among `known`, with the likeliest one suggested."""
    choices = list(known)
    close = get_close_matches(str(name), choices, n=1)
    hint = f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(choices)}."
    return InputError(f"unknown {what} {name!r}. {hint}")


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which of tritlab's extras brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        project = "./runtime" if IS_RUNTIME_ONLY else "."
        raise MissingExtraError(
            f"{module} is not installed. It comes with the {extra!r} extra: "
            f'run `pip install "{project}[{extra}]"` in the tritlab checkout.'
        ) from error
