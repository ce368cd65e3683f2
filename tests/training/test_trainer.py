import json
import pickle
import signal
import subprocess
import sys
import time
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

from shoalrt import BundleError, InputError
from shoalrt_export.checkpoint import Checkpoint
from shoalrt_export.data.formats import read_dataset
from shoalrt_export.settings import network_config, recipe_with
from shoalrt_export.training.optimiser import rate_factor
from shoalrt_export.training.recipe import RECIPES
from shoalrt_export.training.start import adapted, untrained
from shoalrt_export.training.trainer import Trainer
from tests.training.commands import invoke


@pytest.fixture(scope="module")
def samples(labelled):
    return read_dataset([labelled]).samples


def trainer(samples, folder, validation=(), architecture="hybrid", **changes):
    torch.manual_seed(0)
    shape = {"back_end": "8", "batch_norm": True} if architecture == "hybrid" else {}
    start = untrained(
        architecture, network_config(architecture, {"width": 64, "height": 64, **shape})
    )
    recipe = recipe_with(RECIPES["edge"], {"batch": 4, "epochs": 2, "simulated": 0, **changes})
    folder.mkdir(exist_ok=True)
    return Trainer(start, samples, validation, recipe, folder, torch.device("cpu"))


def weights(model):
    return Checkpoint.load(model).network.state_dict()


@pytest.mark.parametrize(
    "changes",
    [{"simulated": 0.25}, {"architecture": "edge", "optimiser": "muon"}],
    ids=str,
)
def test_a_resumed_run_ends_exactly_as_an_unbroken_one(samples, tmp_path, changes):
    settings = {"mixed_precision": False, **changes}
    *_, whole = trainer(samples, tmp_path / "whole", **settings).run()
    steps = trainer(samples, tmp_path / "broken", **settings).run()
    for _ in range(5):
        next(steps)
    steps.close()
    resumed = trainer(samples, tmp_path / "broken", **settings)
    assert resumed.progress.steps == 5 and len(list(resumed.run())) == whole.steps - 5
    torch.testing.assert_close(
        weights(tmp_path / "broken"), weights(tmp_path / "whole"), rtol=0, atol=0
    )
    assert list(trainer(samples, tmp_path / "whole", **settings).run()) == []


@pytest.mark.parametrize("architecture", ["edge", "dmsnet"])
def test_muon_takes_only_layers(labelled, narrow, tmp_path, architecture):
    shape = narrow.get(architecture, ["--random-start", "--set=width=64", "--set=height=64"])
    brief = "--epochs=1", "--set=simulated=0", "--set=optimiser=muon", "--set=weight_decay=0"
    invoke("train", labelled, "-o", tmp_path, *shape, *brief)
    state = load_file(tmp_path / "resume.safetensors")
    taken = [key.rpartition("/")[2] for key in state if "momentum_buffer/" in key]
    assert taken and all(name.endswith(".weight") for name in taken)


def test_another_runs_folder_is_left_alone(samples, tmp_path):
    list(trainer(samples, tmp_path, epochs=1).run())
    corrected = [replace(samples[0], points=samples[0].points[1:]), *samples[1:]]
    with pytest.raises(InputError, match="another batch, data set"):
        trainer(corrected, tmp_path, batch=2)
    (tmp_path / "resume.safetensors").unlink()
    with pytest.raises(InputError, match="already holds a trained model"):
        trainer(samples, tmp_path)


def test_the_time_budget_ends_a_run(samples, tmp_path):
    *_, progress = trainer(samples, tmp_path, epochs=None, minutes=0.005).run()
    assert progress.share == 1 and progress.seconds >= 0.3


def test_early_stopping_keeps_the_best_weights(samples, tmp_path):
    """Trained on empty labels, it can only get worse on crowded ones."""
    empty = [replace(sample, points=sample.points[:0]) for sample in samples]
    crowded = [sample for sample in samples if len(sample.points) > 15]
    run = trainer(empty, tmp_path, crowded, epochs=50, patience=2, schedule="constant")
    *_, progress = run.run()
    assert progress.share < 0.5 and progress.validation_loss > progress.best_loss
    assert Checkpoint.load(tmp_path).training.examples == progress.examples - 2 * len(empty)


@pytest.mark.parametrize(("lacking", "taught"), [("points", "mask"), ("read_mask", "density")])
def test_only_heads_that_had_labels_are_kept(samples, tmp_path, lacking, taught):
    partly = [replace(sample, **{lacking: None}) for sample in samples[:4]]
    list(trainer(partly, tmp_path, architecture="edge", epochs=1).run())
    assert Checkpoint.load(tmp_path).outputs == (taught,)


def test_a_head_with_new_classes_and_no_labels_is_dropped():
    edge = Checkpoint.load("edge")
    config = network_config("edge", {"classes": "water,salmon,wrasse"})
    assert adapted(edge, config, print).outputs == ("density",)


def test_a_run_named_like_a_shipped_model_is_not_mistaken_for_it(samples, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    list(trainer(samples, tmp_path / "edge", epochs=1).run())
    assert Checkpoint.load("./edge").network.architecture == "hybrid"
    with pytest.raises(BundleError, match="both a shipped model and your own"):
        Checkpoint.load("edge")


def test_schedules():
    assert rate_factor("polynomial", 0.5) == 0.5**0.9 and rate_factor("constant", 0.9) == 1
    assert [rate_factor("cosine", p) for p in (0, 0.5, 1)] == pytest.approx([0.05, 0.5, 0])


def test_a_pickle_is_never_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (tmp_path / "model.pt").write_bytes(pickle.dumps(Payload()))
    with pytest.raises(BundleError, match="not a checkpoint"):
        Checkpoint.load(tmp_path / "model.pt")
    assert not (tmp_path / "ran").exists()


def test_fine_tuning_starts_from_the_shipped_weights_and_keeps_their_credits(labelled, tmp_path):
    small = ["--set=width=128", "--set=height=96", "--set=simulated=0", "--set=learning_rate=1e-6"]
    output = invoke("train", labelled, "-o", tmp_path, "--from=edge", "--epochs=1", *small)
    assert "\nbefore " in output and "\nafter " in output
    tuned, shipped = Checkpoint.load(tmp_path), Checkpoint.load("edge")
    assert (tuned.training.started_from, tuned.licences) == (shipped.training, shipped.licences)
    change = (tuned.network.refine16[0].weight - shipped.network.refine16[0].weight).abs().max()
    assert 0 < change < 1e-4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set=widht=64"], "no setting 'widht'"),
        (["--set=width=100"], "multiples of 32"),
        (["--set=batch=0"], "batch"),
        (["--from=edge", "--arch=hybrid"], "is edge, not hybrid"),
        (["--set=channels=50"], "multiple of 4"),
        (["--set=expanded=64,64"], "14 numbers"),
        (["--arch=precise", "--set=channels=100"], "multiple of 8"),
        (["--arch=precise", "--random-start"], "never trains its backbone"),
        (["--arch=dmsnet", "--teacher=hybrid"], "nothing to teach"),
        (["--teacher=edge", "--set=classes=water,fish,net"], "knows the classes background, fish"),
        (["--from=nowhere"], "not a model"),
    ],
)
def test_bad_choices_are_refused_before_anything_is_written(labelled, tmp_path, arguments, message):
    assert message in invoke("train", labelled, "-o", tmp_path / "run", *arguments, status=1)
    assert not (tmp_path / "run").exists()


def test_folds_hold_out_every_image_once(labelled, narrow, tmp_path):
    invoke("train", labelled, "-o", tmp_path, *narrow["hybrid"], "--epochs=1", "--folds=2")
    rows = json.loads((tmp_path / "folds.json").read_text())
    assert rows["fold-1"]["images"] + rows["fold-2"]["images"] == 24
    assert rows["mean"]["mae"] == pytest.approx((rows["fold-1"]["mae"] + rows["fold-2"]["mae"]) / 2)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_saves_the_run(labelled, narrow, tmp_path):
    command = [sys.executable, "-m", "shoalrt", "train", labelled, "-o", tmp_path, "--minutes=5"]
    with subprocess.Popen([*command, *narrow["hybrid"]], stderr=subprocess.PIPE) as process:
        while not (tmp_path / "model.safetensors").exists():
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert b"Repeat the command to resume" in process.communicate()[1]
    assert process.returncode == 130
    assert Checkpoint.load(tmp_path / "resume.safetensors").training.examples > 0


@pytest.mark.parametrize(("architecture", "source"), [("dmsnet", "suim"), ("hybrid", "kelp")])
def test_the_papers_networks_learn_from_real_images(shared, narrow, tmp_path, architecture, source):
    """Judged through the exported bundle, on the validation images, against the best constant."""
    faster = ["--set=batch=8", "--set=learning_rate=3e-3", "--set=schedule=cosine", "--epochs=4"]
    if architecture == "hybrid":
        faster += ["--recipe=edge", "--set=batch_norm=true", "--set=width=256", "--set=height=144"]
        faster += ["--set=simulated=0", "--epochs=5"]
    else:
        faster += ["--set=dice=true"]
    data, bundle = shared / "data", tmp_path / "bundle"
    invoke(
        "train",
        data / "train" / source,
        "-o",
        tmp_path,
        *narrow[architecture],
        *faster,
        "--validation=0",
    )
    invoke("export", tmp_path, "-o", bundle)
    invoke("eval", data / "val" / source, "--model", bundle, "-o", tmp_path)
    metrics = json.loads((tmp_path / "eval" / "metrics.json").read_text())["all"]
    if architecture == "hybrid":
        assert metrics["pearson_r"] > 0.6  # a constant has none
    else:
        masks = [sample.read_mask() for sample in read_dataset([data / "val" / source]).samples]
        all_fish_iou = sum(int(mask.sum()) for mask in masks) / sum(mask.size for mask in masks)
        assert metrics["iou"] > 1.5 * all_fish_iou
    invoke("run", data / "video" / "coho_murky.mp4", "--model", bundle, "--every=1", "-o", tmp_path)
    assert json.loads((tmp_path / "coho_murky" / "summary.json").read_text())["frames"] == 4
