import numpy as np
import pytest
import torch
from sklearn import tree

import tritlab
from support import graphs
from tritlab import analyze
from tritlab.analysis import device, host, kernels
from tritlab.analysis.budgets import Budgets
from tritlab.analysis.probes import between_layers, probes
from tritlab.analysis.units import parse_size, parse_time, si
from tritlab.export.c.footprint import footprint
from tritlab.ir import ops
from tritlab.ir.weights import Weights
from tritlab.ir.window import Window
from tritlab.plan.steps import Kind
from tritlab.runtime import Program, backends, engine_of, graph_of
from tritlab.runtime.engine import kernel_table

TOY = """
version = 1
name = "Toy"
megahertz = 1
watts = 2
cycles = { float = 4, int8 = 2, ternary = 1, binary = 0.5, other = 3, branch = 10 }
[memory]
far = { size = "1MB", bytes_per_cycle = 0.5 }
near = { size = "1KiB", bytes_per_cycle = 100 }
"""


@pytest.fixture
def write(tmp_path):
    def file(text):
        (tmp_path / "toy.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / "toy.toml"

    return file


def estimated(model, example=None, **options):
    return analyze(model, example, **options).to_dict()["models"][0]["architectural"]["estimated"]


def test_sizes_and_times_are_read_as_people_write_them():
    sizes = {"64KB": 64_000, "64 kB": 64_000, "16KiB": 16_384, "64K": 65_536, "1.5MB": 1_500_000, "512": 512, 7: 7}
    assert {text: parse_size(text) for text in sizes} == sizes
    assert parse_size("2.01KB") == 2010  # which floats would make 2009
    times = {"5ms": 0.005, "200 µs": 0.0002, "200μs": 0.0002, "30us": 3e-5, "1.5s": 1.5, "1e3ns": 1e-6, 0.25: 0.25}
    assert {text: parse_time(text) for text in times} == times


@pytest.mark.parametrize("text", ["", "KB", "-1KB", "0", "0.1", "1,5MB", "5ms", "nan", float("inf"), True, None])
def test_what_is_no_size_is_refused(text):
    with pytest.raises(tritlab.Error, match="size"):
        parse_size(text)


@pytest.mark.parametrize("text", ["5", "5KB", "0ms", "5m", -1])
def test_what_is_no_time_is_refused(text):
    with pytest.raises(tritlab.Error, match="is not a time"):
        parse_time(text)


def test_figures_keep_three_digits():
    shown = [si(999_600, "B"), si(12, "B"), si(0.00123, "s"), si(0), si(100.0)]
    assert shown == ["1.00 MB", "12 B", "1.23 ms", "0", "100"]


def test_a_layer_takes_the_longer_of_its_arithmetic_and_its_traffic(write):
    small = estimated(torch.nn.Linear(10, 10), torch.rand(1, 10), target=write(TOY))
    assert (small["memory_level"], small["steps"][0]["bound"]) == ("near", "arithmetic")
    assert small["latency_seconds"] == pytest.approx((100 * 4 + 10 * 3) * 1e-6)
    assert small["energy_joules"] == pytest.approx(2 * small["latency_seconds"])
    large = estimated(torch.nn.Linear(100, 10, bias=False), torch.rand(1, 100), target=write(TOY))
    assert (large["memory_level"], large["steps"][0]["bound"]) == ("far", "memory")
    assert large["latency_seconds"] == pytest.approx(4 * (1000 + 100 + 10) / 0.5 * 1e-6)
    assert estimated(torch.nn.Linear(600, 600), torch.rand(1, 600), target=write(TOY))["memory_level"] is None


def test_a_tree_pays_for_branches_and_ships_in_32_bits(write):
    model = tree.DecisionTreeRegressor().fit([[0], [1], [2], [3]], [0, 1, 2, 3])
    figures = estimated(model, target=write(TOY))
    assert figures["latency_seconds"] == pytest.approx(2 * 10e-6)
    assert figures["flash_bytes"] == 4 * (3 * 4 + 4)


def test_a_file_can_change_a_built_in_device(write, program):
    faster = write('version = 1\nbase = "cortex-m4"\nmegahertz = 128\n[memory.SRAM]\nsize = "2KiB"')
    own, base = estimated(program, target=faster), estimated(program, target="cortex-m4")
    assert own["latency_seconds"] == pytest.approx(base["latency_seconds"] / 2)
    assert (own["memory_level"], base["memory_level"]) == (None, "flash and SRAM")
    assert (own["target"]["name"], own["target"]["sources"]["megahertz"]) == ("toy", "given in toy.toml")
    assert own["target"]["sources"]["watts"] == base["target"]["sources"]["watts"]
    # A user's own rates are not overruled by the base's kernels.
    assert device.load(write('version = 1\nbase = "cortex-m4"\ncycles.ternary = 9')).kernels == {}


@pytest.mark.parametrize("name", device.built_in())
def test_every_constant_has_a_source(name):
    described = device.load(name)
    assert set(described.sources) == described.model_fields_set - {"version", "name", "sources", "vector_bytes"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TOY.replace("version = 1", ""), "no format version"),
        (TOY.replace("version = 1", "version = 2"), "newer than this tritlab"),
        (TOY.replace("megahertz = 1", "megahertz = 0"), "megahertz: .*greater than"),
        (TOY.replace("megahertz = 1", "megahertz = nan"), "megahertz: .*finite"),
        (TOY.replace("megahertz = 1", 'megahertz = "1 MHz"'), "megahertz: .*number"),
        (TOY.replace("watts", "wats"), "wats: there is no such key"),
        (TOY.replace("int8 = 2, ", ""), "cycles.int8: it is missing"),
        (TOY.replace("1MB", "lots"), "memory.far.size: 'lots' is not a size"),
        (TOY.replace("watts = 2", "watts = 2,5"), "not valid TOML"),
        (TOY.replace("watts = 2", "sources = 3"), "sources"),
        (TOY.encode("utf-16"), "not UTF-8"),
        ('version = 1\nbase = "cortex-m5"', "Did you mean 'cortex-m4'"),
    ],
    ids=range(12),
)
def test_a_faulty_file_is_named(write, text, message):
    with pytest.raises(tritlab.Error, match=message):
        device.load(write(text))


def test_fitting_recovers_the_costs_that_made_the_times():
    random = np.random.default_rng(0)

    def call(kernel):
        return kernels.Workload("", kernel, {"call": 1, "products": random.uniform(1, 1e4)}, "other", 1, 0, 0)

    samples = [[call("a"), *[call("b")] * (index % 3)] for index in range(12)]
    costs = {"a": {"call": 50.0, "products": 0.25}, "b": {"call": 7.0, "products": 2.0}}
    times = [sum(costs[c.kernel][term] * n for c in calls for term, n in c.terms.items()) for calls in samples]
    assert kernels.fit(samples, times) == costs


def test_the_probes_reach_every_kernel():
    programs = [Program(graph) for graph in probes(2, 10_000_000)]
    reached = {facts.kernel for program in programs for facts in engine_of(program).facts()}
    assert reached >= set(kernel_table(backends()[-1]))


@pytest.mark.skipif(len(backends()) < 3, reason="needs a vector backend")
@pytest.mark.parametrize(
    ("weights", "inputs", "bits"),
    [
        (graphs.BINARY, graphs.BINARY, 1),
        (graphs.BINARY, graphs.TERNARY, 2),
        (graphs.TERNARY, graphs.BYTE, 2),
        (graphs.TERNARY, None, 2),
        (graphs.INT4, graphs.BYTE, 4),
        (graphs.INT8, graphs.BYTE, 8),
        (graphs.INT4, None, 32),
    ],
)
def test_a_host_streams_weights_as_its_kernel_holds_them(weights, inputs, bits):
    layer = ops.Conv(weights=Weights.pack(np.ones((128, 48, 7, 7), np.int8), weights), window=Window((7, 7)))
    program = Program(graphs.chain((48, 7, 7), *([ops.Quantize(1.0, inputs)] if inputs else []), layer))
    call = next(call for call in kernels.on_vectors(program, 32) if call.weight_bytes)
    assert call.weight_bytes == 128 * 48 * 49 * bits // 8
    assert call.terms["pixels"] == 0  # the probes hold no lone row of many taps, so their cost would be a guess


def test_the_host_is_calibrated_once_and_again_if_its_file_is_damaged(monkeypatch):
    first, calls = host.calibrated(), []
    monkeypatch.setattr(host, "calibrate", lambda *_: calls.append(1) or first)
    host.calibrated.cache_clear()
    assert (host.calibrated(), calls) == (first, [])
    host._cache_path().write_text("version = ")
    host.calibrated.cache_clear()
    assert (host.calibrated(), calls) == (first, [1])
    assert device.load(host._cache_path()) == first


def test_a_budget_holds_to_the_byte_and_names_the_layer(program):
    planned = footprint(graph_of(program), "uint8")
    flash, ram = (
        estimated(program, target="cortex-m4", input_type="uint8")[f"{key}_bytes"] for key in ("flash", "ram")
    )
    assert flash > planned.constant_bytes
    assert ram > planned.ram_bytes + 64 + 40
    assert Budgets.parse(flash, ram, "1s").check(program, "cortex-m4", "uint8") == []
    breaches = Budgets.parse(flash - 1, ram - 1, "1us").check(program, "cortex-m4", "uint8")
    assert [(breach.budget, breach.measured) for breach in breaches] == [
        ("flash", False),
        ("ram", False),
        ("latency", False),
    ]
    assert breaches[0].layer == "head.1"
    assert breaches[1].layer == max(planned.steps, key=lambda step: step.ram_bytes).name
    steps = estimated(program, target="cortex-m4", input_type="uint8")["steps"]
    assert breaches[2].layer == max(steps, key=lambda step: step["seconds"])["name"]
    assert breaches[2].layer.startswith("features.")
    assert f"over the budget of {flash - 1:,} bytes: head.1 stores the most" in str(breaches[0])


def test_the_hosts_latency_is_measured(program):
    (breach,) = Budgets.parse(latency="1ns").check(program)
    assert breach.measured
    assert 0 < breach.layer_amount < breach.amount
    assert not Budgets.parse()


def test_the_probes_reach_every_kind_of_step():
    programs = [Program(graph) for graph in (*probes(1, 2_000_000), *between_layers(1, 4000))]
    steps = [step for program in programs for step in engine_of(program).plan.steps]
    layers = [step.body for step in steps if step.kind is Kind.LAYER]
    assert {step.kind for step in steps} == set(Kind) - {Kind.TABLE}  # which only converted models have
    assert any(layer.epilogue for layer in layers)
    assert any(layer.maps > 1 for layer in layers)
