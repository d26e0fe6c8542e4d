"""A model on a device: the architectural lens. Each figure is worked out when it is first asked for."""

import statistics
from functools import cached_property

from tritlab import disk
from tritlab.analysis import device, estimates, host
from tritlab.analysis.subjects import ProgramSubject, Subject
from tritlab.bench.timing import time_calls
from tritlab.errors import unknown
from tritlab.export import INPUT_TYPES
from tritlab.runtime import Program

_TURNS, _TURN_SECONDS = 3, 0.1


class Deployment:
    """A quantized module is judged as the program that it compiles to, since that is what ships."""

    def __init__(self, subject: Subject, target: disk.StrPath = device.HOST, input_type: str = "float32") -> None:
        if input_type not in INPUT_TYPES:
            raise unknown("input type", input_type, INPUT_TYPES)
        self.subject, self.input_type = subject, input_type
        self._target = target
        self.on_host = target == device.HOST
        self._device = None if self.on_host else device.load(target)  # a bad file fails before anything is timed

    def of(self, subject: Subject) -> "Deployment":
        """Return another model on the same device."""
        return Deployment(subject, self._target, self.input_type)

    @cached_property
    def device(self) -> device.Device:
        return self._device or host.calibrated()

    @cached_property
    def shipped(self) -> Subject:
        program = self.subject.program
        return self.subject if program is None or program is self.subject.model else ProgramSubject.of(program)

    @cached_property
    def _program(self) -> Program | None:
        """What ships, for one length of its sequences."""
        shipped = self.shipped
        return shipped.at_its_length if isinstance(shipped, ProgramSubject) else None

    @cached_property
    def footprint(self) -> estimates.Footprint:
        if (program := self._program) is not None:
            return estimates.program_footprint(program, self.input_type)
        return estimates.counted_footprint(self.subject.count)

    @cached_property
    def timing(self) -> estimates.Timing:
        if (program := self._program) is not None:
            return estimates.program_timing(program, self.device, self.input_type)
        return estimates.counted_timing(self.subject.count, self.device)

    @cached_property
    def measured_seconds(self) -> float | None:
        """The median time of one input on one thread of this machine, in the fastest of a few turns."""
        shipped = self.shipped
        if not shipped.can_run:
            return None
        with shipped.on_one_thread():
            turns = [time_calls(lambda: shipped.run(shipped.one), _TURN_SECONDS) for _ in range(_TURNS)]
        return min(map(statistics.median, turns))

    @property
    def joules(self) -> float | None:
        return None if self.device.watts is None else self.device.watts * self.timing.seconds

    @property
    def memory_level(self) -> str | None:
        """The fastest memory that holds the model while it runs, or None if the device has no room for it."""
        if self.device.flash:
            level = self.device.level_for(self.footprint.ram_bytes)[0]
            return f"flash and {level}" if level and self.footprint.flash_bytes <= self.device.flash else None
        count = self.shipped.count
        return self.device.level_for(count.total("weight_bytes") + count.live_bytes)[0]
