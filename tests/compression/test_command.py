import json

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

import tritlab
from support import assert_same_bits, trained
from support.runs import assert_refused, options
from tritlab.compression import distilling
from tritlab.data.texts import read_texts
from tritlab.lab import recipe

X, Y, X_TEST, Y_TEST = trained.digits()
MODEL = "support.trained:classifier"


@pytest.fixture
def images(tmp_path):
    for place, x in enumerate(X[:120]):
        (folder := tmp_path / "images" / str(int(Y[place]))).mkdir(parents=True, exist_ok=True)
        Image.fromarray((x[0] * 255).round().byte().numpy()).save(folder / f"{place}.png")
    return tmp_path / "images"


@pytest.fixture
def lines(tmp_path):
    (path := tmp_path / "lines.txt").write_text("\n".join(trained.sentences(80)))
    return path


def test_from_a_function_and_images_to_a_program_that_takes_an_image(cli, images, tmp_path):
    out, image = tmp_path / "out", images / "3" / "3.png"
    arguments = "compress", MODEL, "--data", images, "--out", out, "--steps", 2, "--mean", 0.01, "--std", 0.98
    outcome = cli(*arguments, "--json")
    assert "They are taken at 8 × 8" in outcome.err
    result = json.loads(outcome.out)
    assert sorted(path.name for path in out.iterdir()) == [
        "model.trit",
        "report.html",
        "result.json",
        "weights.safetensors",
    ]
    assert 8 * (out / "model.trit").stat().st_size / result["parameters"] == result["bits"] <= 3.5
    assert (result["exact"], result["mismatches"], result["agreement"]["inputs"]) == (True, 0, 12)
    assert "ONNX Runtime int8" in [engine["name"] for engine in result["speed"]["engines"]]
    assert all(layer["name"] in (out / "report.html").read_text() for layer in result["layers"])

    model = tritlab.restore(tritlab.load_pretrained(MODEL), safetensors.torch.load_file(out / "weights.safetensors"))
    x = (np.asarray(Image.open(image)) * np.float32(1 / 255) - np.float32(0.01)) / np.float32(0.98)
    [answer] = json.loads(cli("run", out / "model.trit", image, "--json").out)
    assert_same_bits(np.float32(answer["scores"]), model(torch.tensor(x)[None, None])[0].detach())
    assert json.loads(cli("eval", out / "model.trit", "--data", images, "--json").out)["accuracy"] > 0.9
    assert_refused(cli(*arguments), "holds a finished run")


@pytest.mark.slow
def test_it_resumes_after_an_interruption(cli, images, tmp_path, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    arguments = "compress", MODEL, "--data", images, "--out", tmp_path / "out", "--steps", 2
    with monkeypatch.context() as patch:
        patch.setattr(distilling.Distiller, "step", interrupt)
        assert "repeat the command with --resume" in cli(*arguments).err
    assert_refused(cli(*arguments), "holds an unfinished run")
    assert "too few to judge by" in cli(*arguments, "--resume").out


@pytest.mark.slow
def test_a_program_of_a_text_model_takes_a_sentence(cli, lines, tmp_path):
    _, tokenizer = trained.save_text_model(tmp_path / "bert")
    out = tmp_path / "out"
    outcome = cli("compress", tmp_path / "bert", "--data", lines, "--out", out, "--steps", 2, "--bits", 6, "--json")
    assert json.loads(outcome.out)["bits"] <= 6
    state = safetensors.torch.load_file(out / "weights.safetensors")
    model = tritlab.restore(tritlab.load_pretrained(tmp_path / "bert"), state)
    texts = ["w1 W2 é", "w3 " * 40]
    outcome = cli("run", out / "model.trit", *texts, lines, "--json")
    assert "only the first 16 tokens" in outcome.err
    answers = json.loads(outcome.out)
    assert [answer["text"] for answer in answers] == texts + trained.sentences(80)
    for answer in answers[:3]:
        given = tokenizer(
            answer["text"], return_tensors="pt", truncation=True, max_length=16, return_token_type_ids=False
        )
        scores = model(**given).logits[0].detach()
        assert_same_bits(np.float32(answer["scores"]), scores)
        assert answer["class"] == ["no", "<b>yes"][scores.argmax()]
    assert_refused(cli("run", out / "model.trit", "line.txt"), "cannot read line.txt")
    assert_refused(cli("eval", out / "model.trit", "--data", "digits"), "reads text")
    assert cli("export", out / "model.trit", "--to", "onnx", "--out", tmp_path / "model.onnx").status == 0


@pytest.mark.slow
def test_a_sentence_encoder_keeps_its_pooling(cli, lines, tmp_path):
    folder, out = tmp_path / "encoder", tmp_path / "out"
    bert, tokenizer = trained.save_text_model(folder, "BertModel")
    parts = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
    listed = [{"path": path, "type": f"sentence_transformers.models.{kind}"} for kind, path in parts.items()]
    (folder / "modules.json").write_text(json.dumps(listed))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text('{"pooling_mode_mean_tokens": true, "pooling_mode_cls_token": false}')
    assert cli("compress", folder, "--data", lines, "--out", out, "--steps", 0, "--bits", 8).status == 0
    text, numbers = cli("run", out / "model.trit", "w5 w6").out.split("\t")
    mean = bert(**tokenizer(text, return_tensors="pt"))[0][0].mean(0).detach()
    np.testing.assert_allclose(np.array(numbers.split(), float), mean / mean.norm(), atol=0.01)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("lines.txt", 'Café, "so" good\r\n\r\n"Bad," he said\r\n'.encode("utf-16")),
        ("lines", 'Café, "so" good\n"Bad," he said'.encode("cp1252")),
        ("named.csv", 'id,review\n1,"Café, ""so"" good"\n2,"""Bad,"" he said"\n'.encode("utf-8-sig")),
        ("bare.tsv", 'Café, "so" good\t1\n"Bad," he said\t0\n'.encode()),
    ],
)
def test_texts_are_read_as_people_save_them(name, data, tmp_path):
    (tmp_path / name).write_bytes(data)
    assert read_texts(tmp_path / name, None, {}) == ['Café, "so" good', '"Bad," he said']


def test_a_mistake_is_named_and_leaves_no_folder(cli, images, lines, tmp_path):
    trained.save_text_model(tmp_path / "bert")
    (tmp_path / "empty").mkdir()
    cases = {
        "holds no images": (MODEL, "--data", tmp_path / "empty"),
        "does not exist": (MODEL, "--data", tmp_path / "missing"),
        "has no tokenizer": (MODEL, "--data", lines),
        "reads text": (tmp_path / "bert", "--data", images),
        "Pass --image-size": (MODEL, "--data", images, "--image-size", 20, "--mean", 0),
        "one for each of the model's 1 channels": (MODEL, "--data", images, "--mean", "1,2", "--std", "1,2"),
        "--std takes numbers": (MODEL, "--data", images, "--std", "a"),
        "no std may be 0": (MODEL, "--data", images, "--std", 0),
        "has no config.json": (tmp_path / "empty", "--data", images),
        "there is no folder": (tmp_path / "missing", "--data", images),
        "is one file": (lines, "--data", images),
        "must return a torch.nn.Module": ("support.trained:digits", "--data", images),
    }
    for message, arguments in cases.items():
        outcome = cli("compress", *arguments, "--out", tmp_path / "out")
        assert outcome.status == 2
        assert message in outcome.err.splitlines()[-1]
        assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_a_recipe_fine_tunes_a_saved_model_and_compresses_it(cli, images, tmp_path):
    import transformers

    config = transformers.ResNetConfig(embedding_size=16, hidden_sizes=[32, 96], depths=[1, 1], layer_type="basic")
    transformers.ResNetForImageClassification(config).save_pretrained(tmp_path / "resnet")
    settings = f"network.name={tmp_path / 'resnet'}", "epochs=2", "data.size=16", "quantize.distill_steps=2"
    arguments = "train", "images", "--data", images, "--out", tmp_path / "run", *options(*settings, "pretrain=0.5")
    result = json.loads(cli(*arguments, "--json").out)
    assert result["mismatches"] == 0
    assert 2.5 < 32 * result["model_bytes"] / result["float_bytes"] <= 3.5
    program = (tmp_path / "run/model.trit").read_bytes()
    (tmp_path / "run/model.trit").unlink()
    assert cli(*arguments, "--resume").status == 0
    assert (tmp_path / "run/model.trit").read_bytes() == program


@pytest.mark.parametrize(
    ("settings", "width"),
    [([], None), (["network.width=8"], 8), (['network={name = "timm/resnet18.a1_in1k", width = 4}'], 4)],
)
def test_a_pretrained_network_keeps_only_the_width_that_the_user_gave(settings, width):
    # Any width brings a warning that it is not used.
    assert recipe.load("digits").network.width
    network = recipe.load("digits", ["network.name=timm/resnet18.a1_in1k", *settings]).network
    assert (network.name, network.width) == ("timm/resnet18.a1_in1k", width)


def test_a_hub_name_brings_the_settings_of_fine_tuning():
    def load(*settings):
        return recipe.load("digits", ["network.name=timm/resnet18.a1_in1k", "pretrain=0.5", *settings])

    assert (load().quantize.bits, load().learning_rate, load("learning_rate=0.1").learning_rate) == (3.5, 1e-3, 0.1)
    assert not load("quantize.method=ana").compresses
    with pytest.raises(tritlab.Error, match=r"Leave out quantize\.weights"):
        load("quantize.bits=2", "quantize.weights=binary")
    with pytest.raises(tritlab.Error, match="compresses a trained network"):
        load("quantize.bits=2", "pretrain=0")


def test_a_table_of_numbers_is_no_text(tmp_path):
    (tmp_path / "empty.csv").write_text("id,text\n1,\n2,\n")
    with pytest.raises(tritlab.Error, match="holds no text"):
        read_texts(tmp_path / "empty.csv", None, {})
