"""The plain-text output of `tritlab bags`."""

from typing import Any

from tritlab.cli.output import print_facts, print_table


def fit(result: dict[str, Any]) -> None:
    print_facts([*_facts(result), ("model", result["model"])])


def predict(answers: list[dict[str, Any]]) -> None:
    from tritlab.bags import results

    print_facts(results.summary(answers))
    print()
    texts, shares = ["bag", "answer", "nearest"], ["probability", "typicality"]
    rows = []
    for answer in answers:
        cells = [str(answer[name]) for name in texts]
        if "explanation" in answer:
            cells.append(results.why(answer["explanation"]))
        cells += ["-" if answer[name] is None else f"{answer[name]:.3f}" for name in shares]
        rows.append([*cells, str(answer["rows"])])
    if "explanation" in answers[0]:
        texts.append("why")
    print_table([*texts, *shares, "rows"], rows, text_columns=len(texts))


def cv(result: dict[str, Any]) -> None:
    def count(share: dict[str, Any]) -> str:
        return f"{share['count']} of {share['total']}"

    print_facts([("data", result["source"]), *_facts(result), ("folds", str(result["folds"]))])
    print()
    print_table(
        ["method", "accuracy", "right", "95% interval"],
        [
            [row["method"], f"{row['rate']:.1%}", count(row), "{:.1%} to {:.1%}".format(*row["interval"])]
            for row in result["methods"]
        ],
    )
    if result["withheld"]:
        print()
        print_table(
            ["class withheld", "caught as none of these", "false alarms on the others"],
            [[row["class"], count(row["caught"]), count(row["false_alarms"])] for row in result["withheld"]],
        )


def _facts(result: dict[str, Any]) -> list[tuple[str, str]]:
    from tritlab.bags.results import listed

    caught = result["catch_rate"]
    facts = [
        ("bags", f"{result['bags']:,}, of {result['rows']:,} rows"),
        ("classes", listed([f"{label} ({bags})" for label, bags in result["classes"].items()])),
        ("levels", listed(result["levels"]) if result["level_columns"] else ""),
        ("columns", listed(result["columns"])),
        ("constant, so unused", listed(result["constant_columns"])),
        ("empty cells", f"{result['empty_cells']:,}" if result["empty_cells"] else ""),
        ("none of these", "" if caught is None else f"catches {caught:.0%} of a withheld class's bags"),
    ]
    return [(name, value) for name, value in facts if value]
