"""A model's figures under each lens, as plain data. This is the JSON output, and what every other view is made from."""

from dataclasses import asdict
from typing import Any

from tritlab.analysis.costs import Cost, Count
from tritlab.analysis.deployment import Deployment
from tritlab.analysis.device import Device
from tritlab.analysis.families import TABLE_6_1

VERSION = 1

_WORK = ("macs", "comparisons", "other_operations", "bit_operations")


def modelling(count: Count, studied: dict[str, Any] | None) -> dict[str, Any]:
    """Return the program space and its parameters, and with data its scores."""
    parameters, stored = count.total("parameters"), count.total("weight_bytes")
    return {
        "program_space": count.family.space,
        "approximates": count.family.approximates,
        "reuse": count.family.reuse,
        "parameters": parameters,
        "bits_per_parameter": 8 * stored / parameters if parameters else None,
        "scores": {key: value for key, value in studied.items() if key != "growth"} if studied else None,
    }


def algorithmic(count: Count, studied: dict[str, Any] | None) -> dict[str, Any]:
    """Return work, steps and space, in all and by layer, and with data their growth beside the thesis' bounds."""
    bounds = None
    if row := TABLE_6_1.get(count.family.row or ""):
        bounds = {
            "row": count.family.row,
            "training": dict(zip("Nn", row.training, strict=True)),
            "inference": dict(zip("Nn", row.inference, strict=True)),
        }
    return {
        **{number: count.total(number) for number in _WORK},
        "steps": count.steps,
        "weight_bytes": count.total("weight_bytes"),
        "peak_activation_bytes": count.live_bytes,
        "uncounted": [{"layer": layer, "operation": operation} for layer, operation in count.uncounted],
        "space_is_known": count.space_is_known,
        "layers": [_layer(layer) for layer in count.layers],
        "growth": studied["growth"] if studied else None,
        "table_6_1": bounds,
    }


def architectural(deployment: Deployment) -> dict[str, Any]:
    """Return how a model meets a machine. What is under "estimated" was not measured."""
    shipped, timing, footprint = deployment.shipped, deployment.timing, deployment.footprint
    count = shipped.count
    moved = sum(step.moved_bytes for step in timing.steps)
    kinds = {layer.arithmetic for layer in count.layers if layer.macs}
    branching = [layer.name for layer in count.layers if layer.branching]
    is_undecided = count.uncounted and not branching  # an operation that was not counted may branch
    return {
        "data_independent": None if is_undecided else not branching,
        "branching_layers": branching,
        "macs_by_arithmetic": {
            kind: sum(layer.macs for layer in count.layers if layer.arithmetic == kind) for kind in sorted(kinds)
        },
        "operations_per_byte": sum(step.operations for step in timing.steps) / moved if moved else None,
        "measured": {"latency_seconds": deployment.measured_seconds, "engine": shipped.engine},
        "estimated": {
            "target": target(deployment.device),
            "memory_level": deployment.memory_level,
            "memory_bytes_per_second": timing.bytes_per_second,
            "latency_seconds": timing.seconds,
            "latency_basis": timing.basis,
            "energy_joules": deployment.joules,
            "flash_bytes": footprint.flash_bytes,
            "ram_bytes": footprint.ram_bytes,
            "footprint_basis": footprint.basis,
            "steps": [step._asdict() for step in timing.steps],
        },
    }


def target(device: Device) -> dict[str, Any]:
    """Return a device's constants, and where each came from."""
    rates = {kind: device.hertz / cycles for kind, cycles in device.cycles}
    return {"name": device.name, "watts": device.watts, "operations_per_second": rates, "sources": dict(device.sources)}


def _layer(layer: Cost) -> dict[str, Any]:
    return asdict(layer) | {"bit_operations": layer.bit_operations, "uncounted": list(layer.uncounted)}
