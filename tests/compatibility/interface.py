"""The public interface, one promise a line. `python -m compatibility.interface` adds the new ones to interface.txt."""

import dataclasses
import functools
import inspect
import typing
from importlib import import_module
from pathlib import Path

import typer

from tritlab.cli import app
from tritlab.lab.settings import Recipe

PINNED = Path(__file__).with_name("interface.txt")
MODULES = "tritlab", *(f"tritlab.{name}" for name in ("methods", "nets", "analysis", "bags", "laps", "theory"))


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("tritlab.")


@functools.cache
def exported():
    """Return each public function and class by its name."""
    found = {}
    for module in map(import_module, MODULES):
        found |= {f"{module.__name__}.{name}": getattr(module, name) for name in module.__all__}
    return {name: thing for name, thing in found.items() if not inspect.ismodule(thing)}


def members(cls):
    """Return what a class adds to its foreign and its public bases: methods and properties, and None for a field."""
    found, inherited = {}, [base for public in public_bases(cls) for base in public.__mro__]
    for owner in reversed(cls.__mro__):
        if is_ours(owner) and owner not in inherited:
            found |= dict.fromkeys(vars(owner).get("__annotations__", ()))
            for name, member in vars(owner).items():
                for wrapped in "__func__", "fget", "func":
                    member = getattr(member, wrapped, member)
                if inspect.isfunction(member) and is_ours(member):
                    found[name] = member
    return {name: member for name, member in found.items() if not name.startswith("_") and name != "extra_repr"}


def public_bases(cls):
    return [base for base in cls.__mro__[1:] if base in exported().values()]


def is_built_by_users(thing):
    if not inspect.isclass(thing):
        return True
    is_returned = thing not in exported().values() or thing.__name__ in ("Program", "Report", "Session")
    return not is_returned and (is_ours(thing.__init__) or dataclasses.is_dataclass(thing))


def returned():
    """Return the classes that users never import, but get from public functions, by name."""
    public, found = list(exported().values()), {}
    waiting = list(public)
    while waiting:
        thing = waiting.pop()
        if inspect.isclass(thing):
            waiting += filter(None, members(thing).values())
            continue
        hint = inspect.signature(thing).return_annotation
        for cls in hint, *typing.get_args(hint):
            if inspect.isclass(cls) and is_ours(cls) and cls not in public and cls not in found.values():
                found[cls.__name__] = cls
                waiting.append(cls)
    return dict(sorted(found.items()))


def parameters(function):
    found = list(inspect.signature(function).parameters.values())
    is_method = inspect.isfunction(function) and "." in function.__qualname__
    return found[1:] if is_method and found and found[0].name in ("self", "cls") else found


def _signature(name, function):
    for place, each in enumerate(parameters(function)):
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        where = "" if each.kind in (each.KEYWORD_ONLY, each.VAR_KEYWORD) else f"{place}: "
        default = "" if each.default is each.empty else f"={each.default!r}"
        yield f"{name}({where}{stars}{each.name}{default})"


def _python():
    for name, thing in (exported() | returned()).items():
        yield name
        yield from _signature(name, thing) if is_built_by_users(thing) else ()
        if inspect.isclass(thing):
            yield from (f"{name} is a {base.__name__}" for base in public_bases(thing))
            for member, function in members(thing).items():
                yield f"{name}.{member}"
                yield from _signature(f"{name}.{member}", function) if function else ()


def commands(command=None, name="tritlab"):
    """Yield each command of the command line, with its name."""
    command = command or typer.main.get_command(app)
    if not hasattr(command, "commands"):
        yield name, command
    for word, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{name} {word}")


def _command_line():
    for name, command in commands():
        yield f"$ {name}"
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        for each in command.params:
            words = [f"{arguments.index(each)}:"] if each in arguments else each.opts + each.secondary_opts
            many = " ..." * (each.nargs != 1 or each.multiple)
            default = " required" if each.required else "" if each.default in (None, False) else f" = {each.default}"
            yield f"$ {name} {' '.join(words)}{many}{default}"


def promises():
    """Return all lines."""
    return {*_python(), *_command_line(), *(f"recipe: {key} = {value!r}" for key, value in Recipe().settings().items())}


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted({*PINNED.read_text().splitlines(), *promises()})))
