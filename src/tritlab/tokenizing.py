"""A stored tokenizer, for the `tokenizers` library."""

from typing import Any

from tritlab.errors import FileError, require


def parsed_tokenizer(definition: str) -> Any:
    """Return the `tokenizers.Tokenizer` of a `tokenizer.json`. It neither pads nor cuts."""
    tokenizers = require("tokenizers", "text")
    try:
        tokenizer = tokenizers.Tokenizer.from_str(definition)
    except Exception as error:  # it raises nothing narrower
        raise FileError(f"the stored tokenizer cannot be read ({error}).") from error
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer
