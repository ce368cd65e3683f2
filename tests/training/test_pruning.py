from dataclasses import replace

import pytest
import torch

from shoalrt.resize import resize
from shoalrt_export.checkpoint import Checkpoint
from shoalrt_export.data.formats import read_dataset
from shoalrt_export.settings import network_config
from shoalrt_export.training.pruning import prune
from shoalrt_export.training.start import adapted
from tests.training.test_trainer import invoke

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
    settings.append("--set=expanded=" + ",".join(map(str, narrow)))
    for epochs in (1, 2):
        invoke("train", labelled, "-o", tmp_path / "a", f"--epochs={epochs}", *settings)
    blocks = Checkpoint.load(tmp_path / "a").network.encoder.expanding_blocks()
    assert [len(block.conv_dw.weight) for block in blocks] == narrow
    wider = "--set=expanded=" + ",".join(["48"] * 14)
    refusal = invoke(
        "train", labelled, "-o", tmp_path / "b", "--from", tmp_path / "a", wider, status=1
    )
    assert "can only narrow" in refusal
