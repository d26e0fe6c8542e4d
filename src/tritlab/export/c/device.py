"""A plan as C for a microcontroller: its constants, and one call for each step."""

from tritlab.export.c import text
from tritlab.export.c.layers import DeviceLayer
from tritlab.export.c.plan import DevicePlan, kernel_of
from tritlab.export.c.table import Table
from tritlab.plan.steps import Buffer, Kind, Step, Type


def source(plan: DevicePlan) -> tuple[str, str]:
    """Return the definitions, and the statements that run them on `ports`, `pass` and `ram`, and set `status`."""
    constants, statements = text.Constants(), []
    for index, (step, scratch) in enumerate(zip(plan.steps, plan.placement.scratches, strict=True)):
        constants.definitions.append(text.comment(f"step{index}: {step.name}"))
        constants.define(f"step{index}", step.body)
        statements.append(_call(step, f"&step{index}", f"ram + {scratch}"))
    if not any("status" in statement for statement in statements):
        statements.append("(void)status, (void)pass;")
    return "\n".join(constants.definitions), "\n".join(f"    {statement}" for statement in statements)


def _call(step: Step, address: str, scratch: str) -> str:
    body = step.body
    if isinstance(body, Table):
        return f"tl_look_up({address}, {_place(body.source)}, {_place(body.result)});"
    if isinstance(body, DeviceLayer):
        call = f"tl_layer_{body.kernel}({address}, {{}}, {{}}, {scratch});"
        if body.maps == 1:
            return call.format(_place(body.source), _place(body.result))
        places = (f"{_place(buffer)} + i * {buffer.bytes // body.maps}" for buffer in (body.source, body.result))
        return f"for (size_t i = 0; i < {body.maps}; i++) {call.format(*places)}"
    call = f"tl_{kernel_of(step)}_scalar({address}, &pass, 0, {step.units}, {scratch})"
    can_fail = any(x.port >= 0 for x in body.reads()) or any(y.type == Type.INT32 for y in body.writes())
    return f"if ((status = {call})) return (int)status;" if can_fail or step.kind == Kind.EMBEDDING else f"{call};"


def _place(buffer: Buffer) -> str:
    return f"ram + {buffer.offset}" if buffer.in_arena else f"(uint8_t *)ports[{buffer.port}].data"
