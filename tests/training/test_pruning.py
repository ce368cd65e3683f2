import json
from dataclasses import replace

import pytest
import safetensors.torch
import torch

from shoalrt import InputError
from shoalrt.demo import demo_picture
from shoalrt.resize import resize
from shoalrt_export.checkpoint import METADATA_KEY, Checkpoint
from shoalrt_export.data.formats import read_dataset
from shoalrt_export.networks import build
from shoalrt_export.settings import network_config
from shoalrt_export.training import patches
from shoalrt_export.training.pruning import prune
from shoalrt_export.training.start import adapted, untrained
from tests.training.commands import invoke

SMALL = {"width": 128, "height": 96}


@torch.no_grad()
def test_channels_that_others_repeat_are_dropped_at_no_cost(labelled):
    shipped = Checkpoint.load("edge")
    config = network_config("edge", SMALL, shipped.network.config)
    model, samples = adapted(shipped, config, print), read_dataset([labelled]).samples
    block = model.network.encoder.expanding_blocks()[1]
    for layer in (block.conv_pw, block.bn1, block.conv_dw, block.bn2):
        for tensor in layer.state_dict().values():
            if tensor.ndim:
                tensor[-16:] = tensor[:16]
    picture = resize(samples[0].load().image, *SMALL.values())
    before, (first, second, *rest) = model.predict(picture)["mask"], config.expanded
    prune(model.network, replace(config, expanded=(first, second - 16, *rest)), samples)
    assert len(block.conv_dw.weight) == second - 16
    assert model.predict(picture)["mask"] == pytest.approx(before, abs=0.05 * float(before.std()))


def test_train_narrows_a_model_and_resumes_it(labelled, tmp_path):
    narrow = [32] * 14
    settings = [f"--set={k}={v}" for k, v in SMALL.items()] + ["--set=simulated=0", "--from=edge"]
    settings += ["--set=gates=2", "--set=expanded=" + ",".join(map(str, narrow))]
    for epochs in (1, 2):
        invoke("train", labelled, "-o", tmp_path / "a", f"--epochs={epochs}", *settings)
    blocks = Checkpoint.load(tmp_path / "a").network.encoder.expanding_blocks()
    assert [len(block.conv_dw.weight) for block in blocks] == narrow
    wider = "--set=expanded=" + ",".join(["48"] * 14)
    refusal = invoke(
        "train", labelled, "-o", tmp_path / "b", "--from", tmp_path / "a", wider, status=1
    )
    assert "can only narrow" in refusal


def published():
    """An `edge` with all of MobileNet's layers, whose batch norm has seen a picture."""
    torch.manual_seed(0)
    model = untrained("edge", network_config("edge", SMALL))
    image = torch.from_numpy(demo_picture(*SMALL.values()))[None]
    torch.optim.swa_utils.update_bn([image], model.network)
    return model


@torch.no_grad()
def test_gates_that_never_move_are_dropped_at_no_cost(labelled, tmp_path):
    model, picture = published(), demo_picture(*SMALL.values())
    for block in model.network.encoder.early_gated_blocks(5):
        block.se.conv_expand.weight.zero_()
        block.se.conv_expand.bias.uniform_(-2, 2)
    before = model.predict(picture)["mask"]
    prune(model.network, replace(model.network.config, gates=5), read_dataset([labelled]).samples)
    model.save(tmp_path / "pruned.safetensors")
    pruned = Checkpoint.load(tmp_path / "pruned.safetensors")
    assert len(pruned.network.encoder.early_gated_blocks(0)) == 5
    assert pruned.predict(picture)["mask"] == pytest.approx(before, abs=1e-2 * float(before.std()))


@torch.no_grad()
def test_patches_follow_the_layers_that_they_replace(labelled, monkeypatch, tmp_path):
    monkeypatch.setattr(patches, "STEPS", 200)
    model, samples = published(), read_dataset([labelled]).samples
    image = torch.from_numpy(resize(samples[0].load().image, *SMALL.values()))[None]

    def first_map(network):
        return network.eval().encoder(network.normalise(image))[0]

    before, config = first_map(model.network), replace(model.network.config, patches=True)
    prune(model.network, config, samples)
    model.save(tmp_path / "pruned.safetensors")
    after = first_map(Checkpoint.load(tmp_path / "pruned.safetensors").network)
    # Random layers are hard to follow. A constant would score 1, and unfitted layers about 2.
    assert (after - before).square().mean() < 0.8 * before.var((0, 2, 3)).mean()


@pytest.mark.parametrize(
    ("change", "reason"), [({"gates": 6}, "has 5"), ({"patches": False}, "cannot be turned off")]
)
def test_layers_that_are_gone_cannot_be_asked_for(change, reason):
    network = build("edge", gates=5, patches=True)
    with pytest.raises(InputError, match=reason):
        prune(network, replace(network.config, **change), [])


def test_a_checkpoint_that_names_neither_gates_nor_patches_has_the_published_layers(tmp_path):
    model, path, picture = published(), tmp_path / "old.safetensors", demo_picture(128, 96)
    described = {"format": 1, "architecture": "edge", "config": SMALL, "training": None}
    described["outputs"] = ["mask", "density"]
    tensors = model.network.state_dict()
    assert {"encoder.stem.0.weight", "encoder.stages.2.0.se.conv_reduce.weight"} < tensors.keys()
    safetensors.torch.save_file(tensors, path, {METADATA_KEY: json.dumps(described)})
    assert (Checkpoint.load(path).predict(picture)["mask"] == model.predict(picture)["mask"]).all()
