import json

import numpy as np
import onnx
import pytest
import torch

from shoalrt import BundleError, OutputError, Pipeline
from shoalrt.backends.agreement import TOLERANCE, relative_error
from shoalrt.backends.onnx_runtime import CpuSession
from shoalrt.bundle import SHIPPED, Bundle
from shoalrt.demo import CLIP, demo_picture
from shoalrt_export.checkpoint import Checkpoint
from shoalrt_export.export import writer
from shoalrt_export.export.stepping import run_fused
from shoalrt_export.settings import network_config
from shoalrt_export.training.start import untrained

MAX_WHEEL_MB = 40


@pytest.fixture(params=["edge", "hybrid", "narrow_dmsnet", "narrow_hybrid"])
def bundle(request):
    name = request.param
    return request.getfixturevalue(name) if name.startswith("narrow") else Bundle.open(name)


def test_every_graph_matches_pytorch_on_another_picture(bundle):
    manifest = bundle.manifest
    picture = demo_picture(2 * manifest.width, manifest.height)[::-1, : manifest.width].copy()
    expected = Checkpoint.load(bundle.folder).predict(picture)
    fused = manifest.architecture != "hybrid"
    assert [bool(graph.plugins) for graph in manifest.graphs] == [False, False] + [True] * fused
    for graph in manifest.graphs:
        path = bundle.verified_path(graph)
        found = run_fused(path, picture) if graph.plugins else CpuSession(path)(picture)
        assert relative_error(found, expected) < {"fp32": 1e-4, "fp16": 2e-2}[graph.precision]
        assert all(output.dtype == np.float32 for output in found.values())


def test_real_fp16_arithmetic_stays_within_an_engines_tolerance(bundle):
    """ONNX Runtime's CPU widens FP16 to FP32, so only PyTorch can show an overflow here."""
    checkpoint = Checkpoint.load(bundle.folder)
    picture = demo_picture(
        *(min(side, 256) for side in (bundle.manifest.width, bundle.manifest.height))
    )
    expected = checkpoint.predict(picture)
    checkpoint.network.half()
    assert relative_error(checkpoint.predict(picture), expected) < TOLERANCE["fp16"] / 2


def test_graphs_share_one_copy_of_the_weights_and_name_no_source_files(bundle):
    for graph in bundle.manifest.graphs:
        path = bundle.folder / graph.file
        model = onnx.load(path, load_external_data=False)
        files = {
            e.value for t in model.graph.initializer for e in t.external_data if e.key == "location"
        }
        assert files == {"weights.safetensors"} and b".py" not in path.read_bytes()
        assert {n.op_type for n in model.graph.node if n.domain} == set(graph.plugins)


def test_the_shipped_models_leave_room_in_the_wheel():
    assert sum(p.stat().st_size for p in SHIPPED.rglob("*")) < MAX_WHEEL_MB * 1e6 / 2


def test_the_papers_pair_runs_on_video(cli, narrow_dmsnet, narrow_hybrid, tmp_path):
    models = ["--model", narrow_dmsnet.folder, "--model", narrow_hybrid.folder]
    cli("run", CLIP, *models, "--every=2", "--overlay", "-o", tmp_path)
    summary = json.loads((tmp_path / CLIP.stem / "summary.json").read_text())
    assert (summary["model"], summary["frames"]) == ("dmsnet+hybrid", 3)
    assert summary["max_n"] > 0 and summary["mean_fish_fraction"] is not None


def test_a_segmenter_alone_leaves_the_counts_empty(cli, narrow_dmsnet, tmp_path):
    cli("run", CLIP, "--model", narrow_dmsnet.folder, "--every=9", "--overlay", "-o", tmp_path)
    assert (
        (tmp_path / CLIP.stem / "frames.csv")
        .read_text()
        .splitlines()[1]
        .startswith("0,0.0000,ok,,,")
    )


def test_an_untrained_bundle_can_be_timed_but_not_run(cli, narrow, tmp_path):
    bundle = tmp_path / "宁德"
    cli("export", "--untrained", *narrow["hybrid"][1:], "-o", bundle)
    assert "(untrained)" in cli("bench", "--model", bundle, "--seconds=0.01").stdout
    assert (
        "untrained" in cli("run", CLIP, "--model", bundle, "-o", tmp_path / "out", status=1).stderr
    )
    assert not (tmp_path / "out").exists()


def tiny_hybrid():
    return untrained(
        "hybrid", network_config("hybrid", {"width": 64, "height": 64, "back_end": "4"})
    )


def test_a_graph_that_disagrees_is_never_written(tmp_path, monkeypatch):
    real, other = writer.trace, tiny_hybrid().network
    other.density_output.bias.data += 1
    monkeypatch.setattr(writer, "trace", lambda _, *rest: real(other, *rest))
    with pytest.raises(BundleError, match=r"fp32\.onnx differs from PyTorch"):
        writer.write_bundle(tiny_hybrid(), tmp_path / "bundle")
    assert list(tmp_path.iterdir()) == []


def test_weights_beyond_fp16_are_never_written(tmp_path):
    checkpoint = tiny_hybrid()
    checkpoint.network.columns[0][0][0].weight.data[0] = 1e6
    with pytest.raises(BundleError, match="differs from PyTorch"):
        writer.write_bundle(checkpoint, tmp_path / "bundle")


def test_export_replaces_nothing(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(OutputError, match="not empty"):
        writer.write_bundle(tiny_hybrid(), tmp_path)


def test_any_number_of_classes_reaches_the_mask(tmp_path):
    config = network_config("edge", {"width": 64, "height": 64, "classes": "water,salmon,wrasse"})
    checkpoint = untrained("edge", config)
    checkpoint.network.mask_head[-1].bias.data = torch.tensor([5.0, 9.0])
    with Pipeline(writer.write_bundle(checkpoint, tmp_path / "bundle").folder) as pipeline:
        assert pipeline.classes == ("water", "salmon", "wrasse")
        assert (pipeline(demo_picture(100, 50)).mask == 2).all()
