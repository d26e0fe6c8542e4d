"""A decoder's steps, whose attention keeps its keys and values from call to call."""

from dataclasses import replace

from tritlab.ir.types import check
from tritlab.plan.bodies import attention_scratch
from tritlab.plan.steps import PAGE_TOKENS, AttentionStep, Caching, LayerStep, Step
from tritlab.plan.target import HOST

_USUAL_PAST = 256  # cached tokens that are assumed when a step's work is shared among threads
_KEY_COST = 0.03  # nanoseconds for a number that comes from the cache


def with_cache(steps: list[Step], context: int) -> tuple[list[Step], int]:
    """Return the steps for up to `context` tokens, and the bytes of a page, which has some tokens of every layer."""
    result, page_bytes = [], 0
    for step in steps:
        body = step.body
        if isinstance(body, LayerStep):
            body.decodes = True
        if isinstance(body, AttentionStep):
            shared, widths = body.heads // body.sharing, (body.width, body.value_width)
            body.caching = Caching.READS_CACHE
            body.place = page_bytes
            body.head_bytes = PAGE_TOKENS * (8 + sum(-(-side // 32) * 64 for side in widths))
            page_bytes += shared * body.head_bytes
            step.scratch = attention_scratch(context + int(body.keys), *widths, HOST, is_cached=True)
            step.cost += _KEY_COST * _USUAL_PAST * body.queries * body.heads * sum(widths)
            writing = replace(body, caching=Caching.WRITES_CACHE, heads=shared, sharing=1)
            result.append(
                Step(writing, shared, step.scratch, cost=0.5 * body.keys * shared * sum(widths), name=step.name)
            )
        result.append(step)
    check(page_bytes < 2**31, "its cache is past the limit of 32 MiB for each token")
    return result, page_bytes
