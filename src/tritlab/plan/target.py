"""How plans for the host and for a microcontroller differ."""

from dataclasses import dataclass

from tritlab.plan.steps import SLACK


@dataclass(frozen=True)
class Target:
    """What a plan may count on, and whether it saves time or memory first."""

    alignment: int  # of the arena's buffers
    slack: int  # bytes after each buffer that kernels may read
    #: Whether an expression is fused into any earlier step, a layer too. Otherwise it is fused only into the expression
    #: just before it, a result may lie over a source, and scratch memory lies in the arena.
    for_speed: bool


HOST = Target(alignment=SLACK, slack=SLACK, for_speed=True)
MICROCONTROLLER = Target(alignment=4, slack=0, for_speed=False)
