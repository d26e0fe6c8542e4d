"""`analyze`, its report, and several reports side by side."""

import copy
import math
from collections.abc import Callable, Iterable
from dataclasses import asdict
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from tritlab import disk
from tritlab.analysis import device, findings, tables, ternary
from tritlab.analysis.budgets import Breach, Budgets
from tritlab.analysis.costs import Cost
from tritlab.analysis.deployment import Deployment
from tritlab.analysis.kinds import subject_of
from tritlab.bench import cpu
from tritlab.errors import InputError
from tritlab.progress import OnProgress

if TYPE_CHECKING:
    from tritlab.data.sets import Reading


class _Shown:
    """The views that a report and a comparison share."""

    def to_dict(self) -> dict[str, Any]:
        raise NotImplementedError

    def to_html(self, path: disk.StrPath) -> None:
        """Write one self-contained HTML page, with charts."""
        from tritlab.analysis import pages

        pages.write(path, self.to_dict())

    def _repr_html_(self) -> str:
        from tritlab.analysis import pages

        return pages.fragment(self.to_dict())

    def __str__(self) -> str:
        return tables.as_text(self.to_dict(), with_layers=False)


class Report(_Shown):
    """The result of `analyze` for one model. Counts are for one input. Nothing is timed until a time is needed."""

    name: str

    def __init__(self, name: str, deployment: Deployment, budgets: Budgets, studied: dict[str, Any] | None) -> None:
        self.name = name
        self._deployment, self._budgets, self._studied = deployment, budgets, studied
        self._count = deployment.subject.count

    @property
    def macs(self) -> int:
        """The multiply-adds of one input, not including the operations in `uncounted`."""
        return self._count.total("macs")

    @property
    def steps(self) -> int:
        """The length of the critical path: the longest chain of operations that wait for each other."""
        return self._count.steps

    @property
    def parameters(self) -> int:
        """The numbers that were learned."""
        return self._count.total("parameters")

    @property
    def layers(self) -> list[Cost]:
        """Each layer's costs, in the order in which they run."""
        return list(self._count.layers)

    @property
    def uncounted(self) -> list[tuple[str, str]]:
        """Each layer and operation that could not be counted. While there is one, the counts are lower bounds."""
        return self._count.uncounted

    @cached_property
    def over_budget(self) -> list[Breach]:
        """The budgets that are broken. Each prints as a sentence that names the layer at fault."""
        return list(self._budgets.breaches(self._deployment))

    def to_dict(self) -> dict[str, Any]:
        """Return all figures as `tritlab analyze --json` prints them."""
        return Comparison([self]).to_dict()

    def __repr__(self) -> str:
        bound = "at least " if self.uncounted else ""
        return f"<analysis of {self.name}: {bound}{self.macs:,} multiply-adds, {self.parameters:,} parameters>"

    @cached_property
    def _findings(self) -> dict[str, Any]:
        subject = self._deployment.subject
        return {
            "kind": subject.kind,
            "modelling": findings.modelling(self._count, self._studied),
            "algorithmic": findings.algorithmic(self._count, self._studied),
            "architectural": findings.architectural(self._deployment),
            "budgets": asdict(self._budgets),
            "over_budget": [asdict(breach) | {"message": str(breach)} for breach in self.over_budget],
            "as_ternary": ternary.prospect(self._deployment, self._budgets) if self.over_budget else None,
            "notes": list(subject.notes),
        }


class Comparison(_Shown):
    """Reports side by side. It prints, shows in a notebook and writes a page as one report does."""

    def __init__(self, reports: Iterable[Report]) -> None:
        self._reports = list(reports) if isinstance(reports, Iterable) else []
        if not self._reports or not all(isinstance(report, Report) for report in self._reports):
            raise InputError("a comparison takes a list of one or more reports from tritlab.analyze.")

    def to_dict(self) -> dict[str, Any]:
        """Return all figures as `tritlab analyze --json` prints them."""
        models: list[dict[str, Any]] = []
        for report in self._reports:
            taken = {model["name"] for model in models}
            name, number = report.name, 1
            while name in taken:
                number += 1
                name = f"{report.name} ({number})"
            models.append({"name": name} | copy.deepcopy(report._findings))
        best = _best(models)
        return {
            "version": findings.VERSION,
            "cpu": cpu.describe()["name"],
            "best": best[0] if best else None,
            "near_ties": best[1:],
            "models": models,
        }


def _best(models: list[dict[str, Any]]) -> list[str]:
    """Return the highest scorer that keeps its budgets and has room on its target, and then those that nearly tie.

    Of equals the fastest comes first. A near tie lies within two standard errors of the difference.
    """
    scores = [model["modelling"]["scores"] for model in models]
    if len(models) < 2 or not all(scores) or len({each["metric"] for each in scores}) > 1:
        return []
    fitting = [m for m in models if not m["over_budget"] and m["architectural"]["estimated"]["memory_level"]]
    fitting.sort(key=lambda m: (-(tables.score_of(m) or 0), m["architectural"]["estimated"]["latency_seconds"]))
    if not fitting:
        return []
    top = fitting[0]

    def is_near(model: dict[str, Any]) -> bool:
        gap = (tables.score_of(top) or 0) - (tables.score_of(model) or 0)
        return gap <= 2 * math.hypot(_error(model), _error(top))

    return [model["name"] for model in fitting if is_near(model)]


def _error(model: dict[str, Any]) -> float:
    """Return the standard error of a model's score: that of a count of right answers, or the folds' if it is larger."""
    scores = model["modelling"]["scores"]
    own = scores["as_given"] or scores["cross_validation"]
    counted = own["score"] * (1 - own["score"]) / own["inputs"] if scores["metric"] == "accuracy" else 0
    return math.sqrt(max(counted, own.get("spread", 0) ** 2 / own.get("folds", 1)))


def analyze(
    model: Any,
    example: Any = None,
    *,
    name: str | None = None,
    data: Any = None,
    fit: Callable[[Any, np.ndarray], Any] | None = None,
    group: Any = None,
    target: disk.StrPath = device.HOST,
    input_type: str = "float32",
    max_flash: str | float | None = None,
    max_ram: str | float | None = None,
    max_latency: str | float | None = None,
) -> Report:
    """Judge a model by what it can represent, what its algorithm costs, and how it fits a machine.

    The work is done on a copy, so `model` is left as it is.

    Args:
        model: A torch module, float or quantized; a `Program`; a fitted scikit-learn estimator or pipeline; or an
            object of a class that was given to `tritlab.analysis.register`.
        example: A batch of inputs, of which the first is used. A torch module needs one, which may be a tuple or a
            dict of its arguments.
        name: What the report calls the model.
        data: A pair (x, y), or the name or path of a labelled set. An estimator is cross-validated on it, with a
            learning curve and the growth of its costs. Any other model is scored as it stands.
        fit: A function of (x, y) that returns a newly trained model. With it, any model is cross-validated.
        group: Each input's group, such as its recording, or the name of that column in a table. No fold splits one.
        target: The device to estimate for: "host", "cortex-m4", "cortex-a72" or a TOML file.
        input_type: The element type of the C export's input: "float32" or "uint8".
        max_flash: A budget for flash, such as "64KB". `Report.over_budget` lists the budgets that the model breaks.
        max_ram: A budget for RAM, such as "16KiB".
        max_latency: A budget for the time of one input, such as "5ms".
    """
    budgets = Budgets.parse(max_flash, max_ram, max_latency)
    return report_on(model, example, name, data, fit, budgets, target, input_type, group)


def report_on(
    model: Any,
    example: Any,
    name: str | None,
    data: Any,
    fit: Callable[[Any, np.ndarray], Any] | None,
    budgets: Budgets,
    target: disk.StrPath,
    input_type: str,
    group: Any = None,
    reading: "Reading | None" = None,
    on_progress: OnProgress = lambda *_: None,
) -> Report:
    """Do the work of `analyze`, with what only the command line needs besides."""
    if fit is not None and (data is None or not callable(fit)):
        raise InputError("fit must be a function of (x, y) that returns a trained model, and it needs data.")
    if group is not None and data is None:
        raise InputError("group keeps inputs together in cross-validation, so it needs data.")
    if example is None and isinstance(data, tuple | list) and len(data) == 2:
        example = data[0]
    deployment = Deployment(subject_of(model, example), target, input_type)
    studied = None
    if data is not None:
        from tritlab.analysis.experience import Experience
        from tritlab.analysis.study import study

        studied = study(deployment.subject, Experience(data, deployment.subject, reading, group), fit, on_progress)
    return Report(type(model).__name__ if name is None else str(name), deployment, budgets, studied)
