import json
import subprocess
import sys

import pandas as pd
import pytest

from tritlab.bags import FingerprintClassifier, read_bags
from tritlab.bags.pages import plus_minus
from tritlab.errors import InputError


def long_table(data):
    rows = zip(data.names, data.bags, data.labels, strict=True)
    return pd.concat([bag.assign(batch=name, resin=label) for name, bag, label in rows], ignore_index=True)


COLUMNS = ["--bag", "batch", "--label", "resin", "--level", "format"]


@pytest.fixture
def fitted(cli, films, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    long_table(films).to_csv("known.csv", index=False)
    assert cli("bags", "fit", "known.csv", *COLUMNS, "--false-alarm", 0.05).status == 0


def test_cv_without_a_file_runs_the_synthetic_example(cli, tmp_path):
    outcome = cli("bags", "cv", "--folds", 2, "--json", "--report", tmp_path / "cv.html")
    result = json.loads(outcome.out)
    assert (result["source"], result["bags"], len(result["methods"])) == ("a synthetic example", 60, 5)
    assert result["accuracy"] > 0.8
    assert result["methods"][-1]["rate"] < 0.3
    assert len(result["mistakes"]) == 60 - sum(result["confusion"][name][name] for name in result["classes"])
    page = (tmp_path / "cv.html").read_text("utf-8")
    assert "synthetic" in page
    assert page.count("<img") == 3


def test_cv_withholds_each_class(cli, tmp_path):
    rows = [
        (f"{label}{bag}", label, x + bag / 10 + row)
        for x, label in [(0, "a"), (50, "b")]
        for bag in range(8)
        for row in range(3)
    ]
    pd.DataFrame(rows, columns=["bag", "label", "x"]).to_csv(tmp_path / "t.csv", index=False)
    outcome = cli("bags", "cv", tmp_path / "t.csv", "--folds", 2, "--no-baselines", "--false-alarm", 0.2)
    assert [line.split()[:4] for line in outcome.out.splitlines()[-2:]] == [[name, "8", "of", "8"] for name in "ab"]


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("new.csv", lambda table, path: table.to_csv(path, index=False)),
        (
            "new.txt",
            lambda table, path: table.rename(columns=str.upper).iloc[:, ::-1].to_csv(path, sep=";", decimal=","),
        ),
        ("new.xlsx", lambda table, path: table.to_excel(path, index=False, startrow=2, startcol=1)),
        ("new.parquet", lambda table, path: table.to_parquet(path)),
    ],
)
@pytest.mark.sampled
def test_predict_gives_the_estimator_s_answers_for_any_format(cli, fitted, films, new_films, name, save):
    save(long_table(new_films), name)
    answers = json.loads(cli("bags", "predict", "model.bags", name, "--json").out)["bags"]
    model = FingerprintClassifier("format", false_alarm=0.05).fit(films.bags, films.labels)
    assert [answer["answer"] for answer in answers] == model.predict(new_films.bags).tolist()
    assert [answer["probability"] for answer in answers] == pytest.approx(
        model.predict_proba(new_films.bags).max(axis=1)
    )


def test_a_file_without_a_bag_column_is_one_bag(cli, fitted, films):
    films.bags[0].assign(gloss_gu=5).to_csv("one.csv", index=False)
    outcome = cli("bags", "predict", "model.bags", "one.csv", "--explain")
    assert "all of it is one bag" in outcome.err
    assert "none of these" in outcome.out


def test_users_text_stays_text_in_every_output(cli, films, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = long_table(films).replace({"batch 001": "=1+1", "virgin": "<script>x</script>", "lid": "<i>lid"})
    table = table.rename(columns={"gloss_gu": r"$\oops<u>$"})
    table.to_csv("known.csv", index=False)
    table[table["batch"] == "=1+1"].to_csv("new.csv", index=False)
    assert cli("bags", "fit", "known.csv", *COLUMNS, "--report", "fit.html").status == 0
    assert cli("bags", "predict", "model.bags", "new.csv", "--out", "out.csv", "--report", "new.html").status == 0
    assert pd.read_csv("out.csv").loc[0, ["bag", "answer"]].tolist() == ["'=1+1", "<script>x</script>"]
    for name in ("fit.html", "new.html"):
        page = (tmp_path / name).read_text("utf-8")
        assert "&lt;script&gt;" in page
        assert not any(tag in page for tag in ("<script>", "<i>", "<u>"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "known.csv"], "Name the right one with --bag"),
        (["fit", "known.csv", *COLUMNS, "--out", "known.csv"], "would be overwritten"),
        (["fit", "known.csv", *COLUMNS, "--report", "no/page.html"], "there is no folder no"),
        (["fit", "known.csv", *COLUMNS, "--false-alarm", 0.001], "needs 999 training bags"),
        (["fit", "known.csv", *COLUMNS, "--column", "resin"], "'resin' is named twice"),
        (["predict", "known.csv", "model.bags"], "is not a tritlab fingerprint model"),
        (["predict", "model.bags", "absent.csv"], "cannot read absent.csv"),
        (["cv", "--label", "resin"], "but no table"),
    ],
)
@pytest.mark.sampled
def test_a_mistake_is_one_message_and_destroys_nothing(cli, fitted, tmp_path, arguments, message):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    outcome = cli("bags", *arguments)
    assert outcome.status == 2
    assert message in outcome.err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("A,x,1\nB,x,2\nA,y,3", "row 4, column 'label': bag 'A' is labelled 'y' here and 'x' in row 2"),
        ("A,x,1\nB,,2", "row 3, column 'label': bag 'B' has no label"),
        ("A,x,1\n,x,2", "row 3, column 'bag' is empty"),
        ("A,x,1\nA,x,2\nA,x,about 3", "row 4, column 'value': 'about 3' is not a finite number"),
    ],
)
def test_a_fault_in_a_table_is_named_by_row_and_column(tmp_path, rows, message):
    (tmp_path / "t.csv").write_text(f"bag,label,value\n{rows}\n")
    with pytest.raises(InputError, match=message):
        read_bags(tmp_path / "t.csv")


def test_nothing_is_left_out_in_silence(tmp_path):
    (tmp_path / "t.csv").write_text(",bag,label,x,note,spare\n0,07,NA,1,ok,\n1,7,na,2,,\n2,07,,,,\n")
    with pytest.warns(UserWarning, match="t.csv") as caught:
        data = read_bags(tmp_path / "t.csv")
    said = " ".join(str(warning.message) for warning in caught)
    for part in (
        "'column 1' has no header",
        "'note' is mostly text",
        "'spare' is empty",
        "is row 4",
        "apart from 'NA'",
    ):
        assert part in said
    assert (data.names, data.labels.tolist()) == (["07", "7"], ["NA", "na"])
    assert data.bags[0].fillna(-1).to_dict() == {"x": {2: 1, 4: -1}}


@pytest.mark.parametrize(
    ("mean", "std", "shown"), [(10000.0123, 0.004, "10000.0123 ± 0.0040"), (923.4, 180, "923 ± 180"), (0, 0, "0")]
)
def test_a_mean_is_shown_as_finely_as_its_spread_needs(mean, std, shown):
    assert plus_minus(mean, std) == shown


@pytest.mark.slow
def test_torch_is_not_imported():
    code = (
        "import sys, tritlab.bags.pages, tritlab.cli.bags\n"
        "try: tritlab.cli.bags.app(['cv', '--folds', '2', '--no-baselines'])\n"
        "finally: print('torch' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.split()[-1] == "False"
