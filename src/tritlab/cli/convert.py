"""`tritlab convert`."""

from pathlib import Path
from typing import Annotated

import typer

from tritlab.cli.output import JsonFlag, print_facts, print_json, size

_CHECKPOINT = "The model: a GGUF file, a folder that transformers saved, or a name on the Hugging Face hub."


def convert(
    checkpoint: Annotated[str, typer.Argument(metavar="CHECKPOINT", help=_CHECKPOINT)],
    out: Annotated[Path, typer.Option(metavar="MODEL.trit", help="The program to write.")],
    max_length: Annotated[
        int | None, typer.Option(help="The context length, in tokens. The default is the model's own, up to 32,768.")
    ] = None,
    activation: Annotated[
        str | None,
        typer.Option(help="The activation function, such as relu2, in place of the one that the checkpoint names."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Convert a language model whose weights are already ternary to a program."""
    from tritlab import conversion, outputs
    from tritlab.outputs import kinds
    from tritlab.runtime import graph_of

    outputs.check([checkpoint], (out, kinds.PROGRAM))
    program = conversion.convert(checkpoint, max_length=max_length, activation=activation, progress=True)
    program.save(out)
    graph, count = graph_of(program), out.stat().st_size
    has = {"tokenizer": bool(graph.preprocessing), "chat_template": bool(graph.language and graph.language.template)}
    if as_json:
        print_json(
            {"path": str(out), "bytes": count, "weights": graph.weight_count, "max_length": program.max_length} | has
        )
        return
    takes = "token ids only"
    if has["tokenizer"]:
        takes = "texts and chats" if has["chat_template"] else "texts"
    facts = [("wrote", str(out)), ("size", f"{size(count)} for {graph.weight_count:,} weights")]
    print_facts([*facts, ("takes", f"{takes}, up to {program.max_length:,} tokens")])
