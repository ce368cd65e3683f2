import json
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import onnx_ir as ir
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from shoalrt import BundleError, Pipeline
from shoalrt.backends.agreement import TOLERANCE, relative_error
from shoalrt.backends.onnx_runtime import CpuSession
from shoalrt.bundle import Bundle
from shoalrt.demo import CLIP, demo_picture
from shoalrt.survey.job import settings_id
from shoalrt.survey.options import Options
from shoalrt_export.export import writer
from shoalrt_export.export.graph import to_onnx, trace
from shoalrt_export.int8 import integer, prepare
from shoalrt_export.int8.calibration import observe
from shoalrt_export.int8.equalise import equalise
from shoalrt_export.int8.graph import quantise
from shoalrt_export.int8.pictures import SIMULATED, calibration_pictures
from shoalrt_export.networks import Network, NetworkConfig, build

EDGE = Bundle.open("edge")


def test_the_rewrites_before_rounding_change_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(prepare, "MEDIAN_FROM", 10**6)
    picture, original = demo_picture(640, 384), EDGE.folder / "fp32.onnx"
    model = ir.external_data.load_to_model(ir.load(original))
    prepare.prepare(model)
    equalise(model, observe(model, [picture[::-1].copy()]))
    ir.save(model, tmp_path / "prepared.onnx")
    found = CpuSession(tmp_path / "prepared.onnx")(picture)
    assert relative_error(found, CpuSession(original)(picture)) < 1e-4


class Stem(Network):
    """One of the two ways in which `edge` reads a picture, and a wide layer after it."""

    outputs = ("mask",)

    def __init__(self, patches):
        super().__init__(NetworkConfig(96, 64))
        edge = build("edge", patches=patches)
        self.normalise = edge.normalise
        first = next(m for m in edge.encoder.modules() if isinstance(m, nn.Conv2d))
        self.layers = nn.Sequential(first, nn.ReLU6(), nn.Conv2d(first.out_channels, 32, 1))

    def forward(self, image):
        return {"mask": self.layers(self.normalise(image))}


@pytest.mark.parametrize(("patches", "in_fp32"), [(False, 1), (True, 0)])
def test_either_stem_reads_the_picture_right_up_to_its_borders(tmp_path, patches, in_fp32):
    torch.manual_seed(0)
    network, picture = Stem(patches), np.random.default_rng(0).integers(256, size=(64, 96, 3))
    picture = picture.astype(np.uint8)
    ir.save(to_onnx(trace(network, ["mask"], "fp32"), ["mask"], {}, fused=False), tmp_path / "a")
    ir.save(model := quantise(tmp_path / "a", [picture]), tmp_path / "b")
    assert sum(node.op_type == "Conv" for node in model.graph) == in_fp32
    expected, found = (CpuSession(tmp_path / name)(picture)["mask"] for name in "ab")
    assert found == pytest.approx(expected, abs=0.02 * float(np.ptp(expected)))


@given(st.integers(0, 999))
def test_a_rounded_patch_kernel_answers_to_plain_water_as_before(seed):
    kernel = np.random.default_rng(seed).uniform(-63, 63, (4, 12, 7, 2))
    errors = integer._diffused(kernel) - kernel
    assert np.abs(errors).max() <= 1
    assert np.abs(errors.reshape(4, 4, 3, -1).sum((1, 3))).max() <= 0.5 + 1e-9


def test_no_pair_of_products_can_overflow_on_a_cpu_without_vnni():
    convs = [n for n in ir.load(EDGE.folder / "int8.onnx").graph if n.op_type == "QLinearConv"]
    dense = [n.inputs[3].const_value.numpy() for n in convs if n.attributes.get_int("group") == 1]
    assert len(dense) > 50 and max(2 * 255 * int(np.abs(k).max()) for k in dense) < 2**15


def test_overlapping_calls_give_what_a_lone_call_does(pipeline):
    picture = demo_picture(640, 384)
    with Pipeline(backend="cpu") as fresh:
        alone = fresh(picture)
    with ThreadPoolExecutor(3) as pool:
        for result in pool.map(pipeline, [picture] * 9):
            assert result.count == alone.count and np.array_equal(result.scores, alone.scores)


def test_results_in_8_bits_are_not_taken_for_results_in_fp32(pipeline):
    with Pipeline(backend="cpu-fp32") as exact:
        assert settings_id(exact, Options()) != settings_id(pipeline, Options())


def test_calibrating_on_a_video_and_a_set(cli, labelled, tmp_path):
    size = ["--set=width=256", "--set=height=160"]
    cli("export", "edge", "-o", tmp_path, *size, "--calibrate", CLIP, "--calibrate", labelled)
    bundle, picture = Bundle.open(tmp_path), demo_picture(256, 160)[:, ::-1].copy()
    files = bundle.manifest.int8, bundle.graph("fp32")
    found, expected = (CpuSession(bundle.verified_path(file))(picture) for file in files)
    assert 0 < relative_error(found, expected) < TOLERANCE["int8"]


def test_a_graph_that_loses_too_much_is_refused(tmp_path, monkeypatch):
    monkeypatch.setitem(writer.TOLERANCE, "int8", 1e-3)
    for name in ("fp32.onnx", "weights.safetensors"):
        (tmp_path / name).write_bytes((EDGE.folder / name).read_bytes())
    with pytest.raises(BundleError, match="In 8 bits this model differs"):
        writer._write_int8(tmp_path / "fp32.onnx", [demo_picture(640, 384)], print)


def test_8_bits_cost_little_on_real_pictures(cli, shared, tmp_path):
    sets, found = [shared / "data" / "val" / name for name in ("uiis", "luderick")], {}
    for backend in ("cpu", "cpu-fp32"):
        cli("eval", *sets, "--backend", backend, "-o", tmp_path, "--json", tmp_path / "m.json")
        found[backend] = json.loads((tmp_path / "m.json").read_text())["all"]
    assert found["cpu"]["iou"] > found["cpu-fp32"]["iou"] - 0.01
    assert found["cpu"]["mae"] < found["cpu-fp32"]["mae"] * 1.05


def test_a_folder_of_pictures_needs_no_labels(tmp_path):
    for level in range(12):
        cv2.imwrite(str(tmp_path / f"{level:02}.PNG"), np.full((48, 48, 3), level, np.uint8))
    for litter in ("._00.PNG", "Thumbs.db"):
        (tmp_path / litter).write_bytes(b"\0")
    pictures = calibration_pictures([tmp_path], 64, 64)
    assert [picture.max() for picture in pictures[:-SIMULATED]] == list(range(12))
