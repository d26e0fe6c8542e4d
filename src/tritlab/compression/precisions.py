"""The precisions that a layer can be given, and what each costs in the file and in time."""

from torch import Tensor, nn

from tritlab.compression.wiring import Site
from tritlab.ir.file import bits_per_weight
from tritlab.ir.fold import MAX_LEVELS
from tritlab.ir.types import Levels
from tritlab.quant.calibration import fit_input
from tritlab.quant.choices import Choice
from tritlab.quant.layers import QuantLayer, pruning_mask
from tritlab.quant.levels import Grid, grid
from tritlab.quant.methods import resolve
from tritlab.quant.quantizer import Quantizer

WEIGHTS = ("binary", "ternary", "int2", "quinary", "int3", "nonary", "int4", "int5", "int6", "int8")
ACTIVATIONS = ("int4", "int6", "int8")
#: Ternary and int3 inputs save much time, but lose far more than a second-order estimate shows, so a user must ask.
ALL_ACTIVATIONS = ("ternary", "int3", *ACTIVATIONS)


def level_count(levels: Grid) -> int:
    return (levels.high - levels.low) // levels.spacing + 1


def weight_bits(levels: str) -> float:
    """Return what one weight takes in a file."""
    return bits_per_weight(Levels(*grid(levels, signed=True)))


def usual_weights(bits: float) -> str:
    """Return the levels that most weights will have in a file of so many bits for each."""
    return max((name for name in WEIGHTS[1:] if weight_bits(name) <= bits), key=weight_bits, default="ternary")


def weight_choices(layer: QuantLayer) -> list[str]:
    """Return the levels that a teacher's layer can have. More than it has would add nothing."""
    quantizer = layer.weight_quantizer
    most = level_count(quantizer.grid) if quantizer and len(layer.weight_terms()) == 1 else 256
    grids = {name: grid(name, signed=True) for name in WEIGHTS}
    choices = [name for name, each in grids.items() if level_count(each) <= most]
    return [name for name in choices if grids[name].spacing == 1] if pruning_mask(layer) is not None else choices


def activation_choices(site: Site, layer: QuantLayer, wanted: str) -> list[str]:
    """Return the levels that a teacher's layer can have on its input. A table's indices have none."""
    if site.is_table:
        return ["float"]
    own = layer.input_quantizer.levels if layer.input_quantizer else "int8"
    if site.is_raw:
        return [own]
    if wanted not in ("auto", "all"):
        return [wanted]
    names = ACTIVATIONS if wanted == "auto" else ALL_ACTIVATIONS
    fewer = (name for name in names if grid(name, signed=False).high < grid(own, signed=False).high)
    return [*fewer, own]


def relative_time(weights: str, activations: str) -> float:
    """Return a rough model of a multiply-add's time. It only breaks near ties, so a ranking is enough."""
    if activations == "float":
        return 0.0
    weight, value = grid(weights, signed=True).high, grid(activations, signed=False).high
    if weight == 1:
        if value <= 2:
            return 0.25
        return 0.35 if value < MAX_LEVELS else 0.6
    # Products are summed in 16 bits for as long as that is safe, and in 32 if not even three rounds are.
    rounds = 2**15 // (2 * weight * value)
    return 0.7 + 0.8 / rounds if rounds >= 3 else 1.4


def input_quantizer(levels: str, rows: Tensor, by_token: bool, known: Quantizer | None) -> Quantizer:
    """Return a quantizer for inputs like these (places, channels). A teacher's own is copied if it has these levels."""
    quantizer = resolve("auto").quantizer(levels, "activation").eval()
    if known and known.levels == levels and len(known._offsets()) == 1:
        quantizer.token_measure = known.token_measure
        quantizer._place(known.step.detach().clone(), known.grid.low < 0)
    else:
        fit_input(quantizer, Choice("float", levels), rows, by_token, rows)
    return quantizer


def reads_tokens(layer: nn.Module) -> bool:
    """Tell whether a student's layer has a scale for each token."""
    quantizer = getattr(layer, "input_quantizer", None)
    return bool(quantizer and quantizer.token_measure)
