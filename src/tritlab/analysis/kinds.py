"""Which kind of subject a model is."""

import sys
from typing import Any

from tritlab.analysis.subjects import ProgramSubject, Subject
from tritlab.runtime import Program


def subject_of(model: Any, example: Any) -> Subject:
    """Count a model of any kind. torch and scikit-learn are imported only for models that need them."""
    if isinstance(model, Program):
        return ProgramSubject.of(model, example)
    if (torch := sys.modules.get("torch")) and isinstance(model, torch.nn.Module):
        from tritlab.analysis.counters.modules import ModuleSubject

        return ModuleSubject.of(model, example)
    from tritlab.analysis.counters.estimators import EstimatorSubject

    return EstimatorSubject.of(model, example)
