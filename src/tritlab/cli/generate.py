"""`tritlab generate` and `tritlab chat`."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import Annotated, TextIO

import typer

from tritlab.cli.options import BackendOption, ModelArgument, ThreadsOption, grouped
from tritlab.cli.output import JsonFlag, print_json
from tritlab.errors import ContextFullError, InputError

_CLEAR, _QUIT = "/clear", ("/exit", "/quit")


@dataclass(frozen=True)
class SamplingOptions:
    """The keywords of `Session.generate`."""

    max_tokens: Annotated[int, typer.Option(min=0, help="The maximum number of tokens to generate.")] = 256
    temperature: Annotated[
        float, typer.Option(min=0, help="The sampling temperature. 0 always takes the likeliest token.")
    ] = 0.0
    top_p: Annotated[
        float, typer.Option(help="Sample only among the likeliest tokens whose probabilities add up to this.")
    ] = 1.0
    seed: Annotated[int | None, typer.Option(min=0, help="The random seed, to make sampling repeatable.")] = None


@grouped
def generate(
    model: ModelArgument,
    prompt: Annotated[
        str, typer.Argument(metavar="PROMPT", help="The text to continue, or - to read it from standard input.")
    ],
    ids: Annotated[
        bool, typer.Option("--ids", help="Read the prompt as token ids, and print token ids in place of text.")
    ] = False,
    threads: ThreadsOption = None,
    backend: BackendOption = None,
    *,
    sampling: SamplingOptions,
    as_json: JsonFlag = False,
) -> None:
    """Continue a prompt with a language model, and print the text as it is generated."""
    from tritlab.runtime import graph_of, load

    program = load(model)
    session = program.session(threads=threads, backend=backend)
    preprocessing = graph_of(program).preprocessing
    text = sys.stdin.read() if prompt == "-" else prompt
    if preprocessing and preprocessing.tokenizer and not ids:
        pieces = session.generate(text, **asdict(sampling))
        if as_json:
            print_json({"text": "".join(pieces)})
        else:
            _print(pieces, [])
        return
    words = text.replace(",", " ").strip("[] \n").split()
    if not all(word.isdecimal() for word in words):
        cause = "with --ids" if ids else f"{model} has no tokenizer, so"
        raise InputError(f'{cause} the prompt must be token ids, such as "1 15 42".')
    tokens = session.generate(list(map(int, words)), **asdict(sampling))
    if as_json:
        print_json({"ids": list(tokens)})
    else:
        _print((f" {token}" if place else str(token) for place, token in enumerate(tokens)), [])


@grouped
def chat(
    model: ModelArgument,
    system: Annotated[str | None, typer.Option(help="The system prompt, which tells the model how to answer.")] = None,
    threads: ThreadsOption = None,
    backend: BackendOption = None,
    *,
    sampling: SamplingOptions,
    as_json: JsonFlag = False,
) -> None:
    """Chat with a language model, a line at a time. /clear starts a new conversation, and /exit or Ctrl-D quits.

    With --json, the answers go to standard error as they come, and all messages are printed at the end.
    """
    from tritlab.runtime import graph_of, load
    from tritlab.runtime.sampling import Sampler

    Sampler(sampling.temperature, sampling.top_p, sampling.seed)  # which refuses bad settings before the first turn
    program = load(model)
    session, graph = program.session(threads=threads, backend=backend), graph_of(program)
    if not (graph.preprocessing and graph.preprocessing.tokenizer and graph.language and graph.language.template):
        raise InputError(f"{model} has no chat template, or no tokenizer. Use tritlab generate.")
    opening = [{"role": "system", "content": system}] if system else []
    messages = opening
    for line in _lines():
        if line == _CLEAR:
            messages = opening
            continue
        asked = [*messages, {"role": "user", "content": line}]
        answer: list[str] = []
        try:
            _print(session.generate(asked, **asdict(sampling)), answer, sys.stderr if as_json else None)
        except ContextFullError as error:
            typer.echo(f"error: {error} Type {_CLEAR} to do so.", err=True)
        except KeyboardInterrupt:  # which ends only this answer
            pass
        if answer:
            messages = [*asked, {"role": "assistant", "content": "".join(answer)}]
    if as_json:
        print_json({"messages": messages})


def _lines() -> Iterator[str]:
    while True:
        try:
            line = input("> " if sys.stdin.isatty() else "").strip()
        except EOFError:
            return
        if line in _QUIT:
            return
        if line:
            yield line


def _print(pieces: Iterable[str], printed: list[str], file: TextIO | None = None) -> None:
    try:
        for piece in pieces:
            printed.append(piece)
            print(piece, end="", file=file, flush=True)
    finally:
        print(file=file, flush=True)
