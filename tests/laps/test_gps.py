"""Files whose laps only GPS or the pit lane tells, and the names of more loggers. The track is a circle of 1,000 m."""

import numpy as np
import pandas as pd
import pytest

import tritlab
from tritlab.laps import names, read

pytestmark = pytest.mark.filterwarnings("ignore:.*complete lap")

RADIUS = 1000 / (2 * np.pi)


def drive(first=-0.3, last=3.4):
    """Return five rows a second, with the distance from the line, which lies due east of 45° N 9° W."""
    along = [1000 * first]
    while along[-1] < 1000 * last:
        along.append(along[-1] + 5 + np.sin(along[-1] / RADIUS))
    turn = np.array(along) / RADIUS
    columns = {
        "time (s)": np.arange(len(turn)) / 5,
        "latitude": 45 + RADIUS * np.sin(turn) / 111_195,
        "longitude": -9 + RADIUS * np.cos(turn) / 111_195 / np.cos(np.pi / 4),
        "speed (km/h)": 18 * (5 + np.sin(turn)),
        "lat_g": np.cos(turn),
    }
    return pd.DataFrame(columns), np.array(along)


LINE = 45, -9 + RADIUS / 111_195 / np.cos(np.pi / 4)


def assert_whole_laps(laps, count=3):
    assert [lap.attrs["length"] for lap in laps] == pytest.approx([1000] * count, rel=0.005)


@pytest.mark.parametrize("has_gate", [True, False])
def test_a_vbo_file_runs_past_midnight_and_is_cut_at_its_gate(tmp_path, has_gate):
    table, _ = drive()
    seconds = (86_370 + table["time (s)"]) % 86_400
    clock = seconds // 3600 * 10_000 + seconds // 60 % 60 * 100 + seconds % 60
    gate = "".join(f"{-60 * (LINE[1] + side):+.6f} +2700.000000 " for side in (-1e-4, 1e-4))
    head = "File created on 01/01/2020 @ 23:59\n\n[header]\nsatellites\ntime\nvelocity mph\n\n[channel units]\n°\n\n"
    head += f"[laptiming]\nSplit +1 +2 +3 +4 ¬ S1\nStart {gate}¬ Start / Finish\n\n" * has_gate
    rows = (
        f"012 {time:09.2f} {60 * north:+013.7f} {-60 * east:+013.7f} {speed / 1.609344:07.3f} {g:+.6E} \n"
        for time, (_, north, east, speed, g) in zip(clock, table.to_numpy(), strict=True)
    )
    text = f"{head}[column names]\nsats time lat long velocity Latacc \n\n[data]\n{''.join(rows)}"
    (tmp_path / "run.VBO").write_text(text, "cp1252", newline="\r\n")
    with pytest.warns(UserWarning, match="holds 3 complete laps" if has_gate else "laps are cut at"):
        laps = read(tmp_path / "run.VBO")
    assert_whole_laps(laps)
    assert laps[0].attrs["line"] == pytest.approx(LINE, abs=1e-6 if has_gate else 1e-2)
    assert not has_gate or laps[1]["Latacc"].iloc[[0, 200]].tolist() == pytest.approx([1, -1], abs=0.01)


def test_a_vbo_file_without_data_is_refused(tmp_path):
    (tmp_path / "run.vbo").write_text("[header]\ntime\n")
    with pytest.raises(tritlab.Error, match=r"lacks \[column names\] or \[data\]"):
        read(tmp_path / "run.vbo")


def test_a_table_with_only_gps_is_cut_at_a_chosen_or_a_given_line(tmp_path):
    drive()[0].to_csv(path := tmp_path / "gps.csv", index=False)
    with pytest.warns(UserWarning, match="nothing marks the laps, so laps are cut at 45.00"):
        assert_whole_laps(read(path))
    laps = read(path, line=f"{LINE[0]},{LINE[1]}")
    assert_whole_laps(laps)
    assert laps[2]["lat_g"].iloc[0] == pytest.approx(1, abs=0.01)
    with pytest.warns(UserWarning, match="never passes the line"):
        read(path, line=(10, 10))
    with pytest.raises(tritlab.Error, match="a latitude and a longitude"):
        read(path, line="north")

    drive(0, 1.01)[0].to_csv(path, index=False)
    assert [lap.attrs["lap"] for lap in read(path)] == [""]


@pytest.mark.parametrize("marking", ["comments", "channel", "none"])
def test_a_pit_lap_is_never_the_norm(tmp_path, marking):
    table, along = drive(-0.4, 5.2)
    table["Lap"] = np.searchsorted([0, 1000, 2000, 5000], along)  # the line is missed twice in the third
    in_pits = (along > 1300) & (along < 1800)
    table.loc[in_pits, "speed (km/h)"] *= 0.4
    table = table.assign(GPS_Update=1, **({"OnPitRoad": 1 * in_pits} if marking == "channel" else {}))
    lines = table.to_csv(index=False).splitlines(keepends=True)
    for mark, row in [("Exit", np.flatnonzero(in_pits)[-1]), ("Entry", in_pits.argmax())] * (marking == "comments"):
        lines.insert(row + 1, f"# Pit Lane {mark}\n")
    for mark, row in ("Exit", 150), ("Entry", 120):  # at full speed, beside the pit lane
        lines.insert(row, f"# Pit Lane {mark}\n")
    (tmp_path / "log.csv").write_text("".join(lines))
    with pytest.warns(UserWarning, match="lap") as said:
        laps = read(tmp_path / "log.csv")
    assert [lap.attrs["lap"] for lap in laps] == ["1", "2"][: 2 if marking == "none" else 1]
    assert not any("lap 1" in str(each.message) for each in said)


def test_fastf1_and_racebox_give_their_speeds_in_km_an_hour(tmp_path):
    table, _ = drive(0, 1)
    speed, time = table["speed (km/h)"], table["time (s)"]
    pd.DataFrame({"Time": pd.to_timedelta(time, "s"), "Speed": speed, "nGear": 4, "DRS": 0}).to_csv(tmp_path / "a.csv")
    pd.DataFrame({"Record": range(len(time)), "Time": time, "KPH": speed}).to_csv(tmp_path / "b.csv", index=False)
    assert_whole_laps(read(tmp_path / "a.csv") + read(tmp_path / "b.csv"), 2)


def test_aims_names(tmp_path):
    assert [names.is_control(name) for name in ("BRK", "ACCEL", "PPS", "Accel X", "BRK Temp")] == [1, 1, 1, 0, 0]
    head = '"Format","AIM CSV File"\n"User","Ada"\n"Segment","Lap 2"\n\n'
    (tmp_path / "aim.csv").write_text(head + drive(0, 1)[0].to_csv(index=False))
    assert read(tmp_path / "aim.csv")[0].attrs["facts"] == {"driver": "Ada"}
