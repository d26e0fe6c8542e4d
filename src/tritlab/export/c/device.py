"""A plan as C for a microcontroller: its constants and maps, and the calls of its steps."""

from collections.abc import Collection, Iterator, Mapping

from tritlab.export.c import text
from tritlab.export.c.bands import Band
from tritlab.export.c.layers import DeviceLayer
from tritlab.export.c.maps import Map, map_of
from tritlab.export.c.plan import DevicePlan, kernel_of
from tritlab.export.c.table import Table
from tritlab.plan.steps import Buffer, Kind, PointwiseStep, Step, Type


def source(plan: DevicePlan) -> tuple[str, str]:
    """Return the definitions, and the statements that run them on `ports`, `pass` and `ram`, and set `status`."""
    writer, statements = _Writer(plan.input_type), ["(void)status, (void)pass;"]
    for index, (step, offset) in enumerate(zip(plan.steps, plan.placement.scratches, strict=True)):
        writer.constants.definitions.append(text.comment(f"step{index}: {step.name}"))
        spare = offset + (step.body.spare if isinstance(step.body, Band) else 0)
        scratch = _place(plan.lent[step]) if step in plan.lent else f"ram + {spare}"
        statements += writer.calls(step, f"step{index}", offset, scratch)
    return "\n".join(writer.constants.definitions), "\n".join(f"    {statement}" for statement in statements)


class _Writer:
    def __init__(self, input_type: str) -> None:
        self.constants = text.Constants()
        self._input_type = input_type
        self._maps: dict[Map, str] = {}

    def calls(self, step: Step, name: str, offset: int, scratch: str) -> Iterator[str]:
        body = step.body
        if isinstance(body, Band):
            yield from self._band(body, name, offset, scratch)
        elif isinstance(body, PointwiseStep):
            yield self._map(body, name, {}, f"0, {body.size}")
        else:
            self.constants.define(name, body)
            yield _call(step, name, scratch)

    def _map(
        self,
        step: PointwiseStep,
        name: str,
        places: Mapping[Buffer, str],
        span: str,
        in_band: Collection[Buffer] = (),
        unit: int = 0,
    ) -> str:
        function = map_of(step, self._input_type, in_band, unit)
        if function not in self._maps:
            self._maps[function] = f"{name}_map"
            self.constants.definitions.append(function.definition(f"{name}_map"))
        arguments = []
        for i, x in enumerate([*step.reads(), *step.writes()]):
            if x.constant is None:
                arguments.append(f"(void *)({places.get(x) or _place(x)})")
            else:
                arguments.append(self.constants.initializer(f"{name}_constant{i}", x.constant))
        literals = self.constants.initializer(f"{name}_literals", step.literals)
        return _checked(f"{self._maps[function]}({', '.join(arguments)}, {literals}, {span})", function.can_fail)

    def _band(self, band: Band, name: str, offset: int, scratch: str) -> Iterator[str]:
        whole, channels = band.first.output.pixels, band.first.output.channels
        places = {x: f"ram + {offset + band.places[x]}" if x in band.places else _place(x) for x in band.passed}
        yield f"for (int first = 0; first < {whole}; first += {band.pixels}) {{"
        yield f"    const int end = tl_min(first + {band.pixels}, {whole});"
        for index, layer in enumerate(step.body for step in band.layers):
            assert isinstance(layer, DeviceLayer)
            own = f"{name}_layer{index}"
            self.constants.define(own, layer)
            ends = f"{_place(layer.source)}, first, end, {places[layer.result]}"
            yield f"    tl_layer_{layer.kernel}(&{own}, {ends}, {scratch});"
        if mean := band.mean:
            self.constants.define(f"{name}_mean", mean)
            floats = places[mean.step.source]
            places = {x: f"{at} + (i - first) * {x.bytes // whole}" for x, at in places.items()}
            places[mean.step.source] = floats
            span = f"i * {channels}, (i + 1) * {channels}"
            yield "    for (int i = first; i < end; i++) {"
            yield f"        {self._map(band.expression, name, places, span, band.passed, channels)}"
            ends = f"{floats}, ram + {offset + band.sums}, {_place(mean.step.result)}"
            yield f"        tl_add_to_mean(&{name}_mean, i, {ends});"
            yield "    }"
        else:
            span = f"first * {channels}, end * {channels}"
            yield f"    {self._map(band.expression, name, places, span, band.passed, channels)}"
        yield "}"


def _call(step: Step, name: str, scratch: str) -> str:
    body = step.body
    if isinstance(body, Table):
        return f"tl_look_up(&{name}, {_place(body.source)}, {_place(body.result)});"
    if isinstance(body, DeviceLayer):
        call = f"tl_layer_{body.kernel}(&{name}, {{}}, 0, {body.output.pixels}, {{}}, {scratch});"
        if body.maps == 1:
            return call.format(_place(body.source), _place(body.result))
        places = (f"{_place(buffer)} + i * {buffer.bytes // body.maps}" for buffer in (body.source, body.result))
        return f"for (size_t i = 0; i < {body.maps}; i++) {call.format(*places)}"
    can_fail = step.kind == Kind.EMBEDDING or any(y.type == Type.INT32 for y in body.writes())
    return _checked(f"tl_{kernel_of(step)}_scalar(&{name}, &pass, 0, {step.units}, {scratch})", can_fail)


def _checked(call: str, can_fail: bool) -> str:
    return f"if ((status = (int){call})) return status;" if can_fail else f"{call};"


def _place(buffer: Buffer) -> str:
    if buffer.in_arena:
        return f"ram + {buffer.offset}"
    return f"(uint8_t *)ports[{buffer.port}].data" + (f" + {buffer.offset}" if buffer.offset else "")
