"""What a float network that breaks a budget would cost if it were ternary."""

import warnings
from typing import Any

from tritlab.analysis.budgets import Budgets
from tritlab.analysis.deployment import Deployment
from tritlab.analysis.subjects import ProgramSubject
from tritlab.errors import Error


def prospect(deployment: Deployment, budgets: Budgets) -> dict[str, Any] | None:
    """Return the program's costs at `quantize`'s defaults, or why there is none. Other kinds of model give None."""
    try:
        with warnings.catch_warnings(action="ignore"):
            program = deployment.subject.as_ternary()
        if program is None:
            return None
        own = deployment.of(ProgramSubject.of(program))
        measured = own.measured_seconds if own.on_host else None
        return {
            "compiles": True,
            "flash_bytes": own.footprint.flash_bytes,
            "ram_bytes": own.footprint.ram_bytes,
            "latency_seconds": measured or own.timing.seconds,
            "over_budget": [breach.budget for breach in budgets.breaches(own)],
        }
    except Error as error:
        return {"compiles": False, "reason": str(error)}
