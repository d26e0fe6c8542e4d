from pathlib import Path

import numpy as np
import pytest
import soundfile

import tritlab
from support import scenes
from tritlab.data import sounds
from tritlab.data.sets import Reading

WORD = np.pad(scenes.tone(500, 8000, 0.25), 1000) * 2


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("rate", "channels", "subtype", "gain"),
    [
        (8000, 1, "PCM_U8", 1),
        (8000, 1, "ULAW", 1),
        (16_000, 2, "PCM_16", 1),
        (44_100, 6, "PCM_24", 0.001),
        (48_000, 1, "FLOAT", 3),
    ],
)
def test_a_sound_is_the_same_at_any_rate_depth_level_and_count_of_channels(rate, channels, subtype, gain):
    soundfile.write("a.wav", np.tile(gain * scenes.tone(500, rate, 0.25)[:, None], channels), rate, subtype)
    np.testing.assert_allclose(sounds.read_sound(Path("a.wav"), 8000, 4000) / 32_767, WORD, atol=0.04)


def test_a_word_is_found_in_a_long_recording():
    soundfile.write("a.wav", np.pad(WORD / 2, (20_000, 3000)), 8000)
    found = sounds.read_sound(Path("a.wav"), 8000, 4000) / 32_767
    assert np.square(found).sum() == pytest.approx(np.square(WORD).sum(), rel=1e-3)
    assert np.average(np.arange(4000), weights=np.square(found)) == pytest.approx(2000, abs=20)


FAULTS = {
    "is not a sound": lambda: Path("set/low/1.wav").write_text("none"),
    "is not a sound that": lambda: Path("set/low/1.wav").write_bytes(b""),
    "holds no samples": lambda: soundfile.write("set/low/1.wav", np.zeros(0), 8000),
    "holds samples that are NaN": lambda: soundfile.write("set/low/1.wav", np.full(9, np.nan), 8000, "FLOAT"),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_bad_sound_is_named(message):
    scenes.write_sounds("set", 2)
    FAULTS[message]()
    with pytest.raises(tritlab.Error, match=f"low/1.wav {message}"):
        sounds.read_set(Path("set"), Reading())["train"]()


def test_the_layout_of_speech_commands():
    scenes.write_sounds("set", 3)
    Path("set/_background_noise_").mkdir()
    soundfile.write("set/_background_noise_/hum.wav", np.ones(80_000), 8000)
    Path("set/testing_list.txt").write_text("low/1.wav\nhigh/2.wav\n")
    parts = {part: read() for part, read in sounds.read_set(Path("set"), Reading()).items()}
    assert parts["test"].origins.tolist() == ["high/2.wav", "low/1.wav"]
    assert (parts["train"].classes, parts["train"].x.shape) == (("high", "low"), (4, 2400))
