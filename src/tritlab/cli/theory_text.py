"""The plain-text output of `tritlab theory`. Each function prints the result that `--json` gives."""

from typing import Any

from tritlab.cli.output import print_facts, print_table

Result = dict[str, Any]


def box(result: Result) -> None:
    rows = []
    for unit in result["units"]:
        weights = " ".join(f"{weight:2}" for weight in unit["weights"])
        rows.append([str(unit["layer"]), weights, f"{unit['bias']:g}", "> 0" if unit["strict"] else "≥ 0"])
    print_table(["layer", "weights", "bias", "fires at"], rows, text_columns=2)


def approximate(result: Result) -> None:
    from tritlab.theory.arguments import figure

    print_facts(
        [
            ("cells on an axis", f"{result['cells_per_axis']:,}"),
            ("neurons", f"{result['neurons']:,}"),
            ("the theorem's bound", figure(result["theorem_bound"])),
            ("guaranteed error", f"{result['error_bound']:.4g}"),
            ("largest error found", f"{result['largest_error']:.4g}, on {result['points']:,} points"),
        ]
    )


def stairs(result: Result) -> None:
    rows = [[row["noise"], *(f"{row[key]:.4g}" for key in ("std", "lipschitz", "bound"))] for row in result["noises"]]
    print_table(["noise", "std", "Lipschitz constant", "the theorem's bound"], rows)


def barron(result: Result) -> None:
    best = "{best_width:,} for {examples:,} examples, at a risk of order {risk_at_best_width:.3g}".format(**result)
    print_facts([("C_f", f"{result['constant']:.5g}"), ("radius", f"{result['radius']:.4g}"), ("best width", best)])
    print()
    rows = [[str(row["width"]), f"{row['bound']:.3g}", f"{row['error']:.3g}"] for row in result["widths"]]
    print_table(["width", "bound", "trained error"], rows)
    print(f"\nexamples for a risk of {result['risk']:g}")
    rows = [
        [str(row["dim"]), f"{row['barron']:.2g}", f"{row['smooth']:.2g}" if row["smooth"] else "over 1e+308"]
        for row in result["examples_needed"]
    ]
    print_table(["dimension", "with this r C_f", "with one derivative"], rows)


def cover(result: Result, points: int) -> None:
    print_facts(
        [
            ("separable dichotomies", f"{result['count']:,} of 2^{points}"),
            ("probability", f"{result['probability']:.4g}"),
            ("capacity", f"{result['capacity']:,} points"),
        ]
    )
    if result["trials"]:
        print()
        rows = [[str(row["points"]), f"{row['formula']:.3f}", f"{row['simulated']:.3f}"] for row in result["curve"]]
        print_table(["points", "formula", "simulated"], rows)


def xor(result: Result) -> None:
    rows = [[str(row["x"]), str(row["xor"]), *(f"{v:.4f}" for v in row["features"])] for row in result["points"]]
    print_table(["x", "XOR", "around (1, 1)", "around (0, 0)"], rows)
    print()
    answers = {f"inputs, {surface}": answer for surface, answer in result["inputs_separable"].items()}
    answers["features, linear"] = result["features_separable"]
    print_facts((name, "separable" if answer else "not separable") for name, answer in answers.items())


def separable(result: Result) -> None:
    _points(result)
    rows = [
        [t["class"], t["surface"], "yes" if t["separable"] else "no", f"{t['chance']:.3g}"] for t in result["tests"]
    ]
    print_table(["class", "surface", "separable", "chance with random labels"], rows, text_columns=3)


def learners(result: Result) -> None:
    _points(result)
    print_table(["learner", "accuracy"], [[name, f"{share:.1%}"] for name, share in result["accuracy"].items()])


def curvature(result: Result) -> None:
    facts = [(name, f"{result[name]:,}") for name in ("parameters", "examples")]
    facts.append(("largest eigenvalues", ", ".join(f"{value:.4g}" for value in result["largest"])))
    if "smallest" in result:  # --brief leaves all of these out
        step = "loss from {loss_before:.4g} to {loss_after:.4g}, at a damping of {damping:.3g}"
        facts += [
            ("smallest eigenvalue", f"{result['smallest']:.3g}"),
            ("trace", "{value:.4g} ± {error:.2g}".format(**result["trace"])),
            ("Jacobian's rank", "{rank:,} of {full:,}, on {examples} examples".format(**result["jacobian"])),
            ("Newton step", step.format(**result["newton_step"])),
        ]
    print_facts(facts)


def prune(result: Result) -> None:
    print(f"test accuracy, which is {result['dense_accuracy']:.1%} before pruning")
    rows = []
    for run in result["runs"]:
        kept = sum(layer["kept"] for layer in run["layers"].values())
        rows.append([f"{run['sparsity']:.1%}", f"{kept:,}", *(f"{share:.1%}" for share in run["accuracy"].values())])
    print_table(["sparsity", "weights kept", *result["runs"][0]["accuracy"]], rows)


def _points(result: Result) -> None:
    classes = ", ".join(f"{name} ({count:,})" for name, count in result["classes"].items())
    print_facts([("points", f"{result['points']:,}"), ("columns", ", ".join(result["columns"])), ("classes", classes)])
    print()
