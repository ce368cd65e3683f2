"""Each installed backend on a real GPU."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from importlib.util import find_spec

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_equal

from shoalrt import Pipeline
from shoalrt.backends.agreement import TOLERANCE, relative_error
from shoalrt.backends.gpu import NoGpu, Unavailable, find_gpu
from shoalrt.backends.tensorrt.build import build_engine
from shoalrt.bundle import Bundle
from shoalrt.demo import CLIP, demo_picture
from shoalrt.video.file import VideoFile
from tests.backends.hevc import KINDS, read, write_hevc

pytestmark = pytest.mark.gpu

FLAVOURS = [name for name in ("tensorrt", "tensorrt-rtx") if find_spec(name.replace("-", "_"))]
INSTALLED = [*FLAVOURS, *(["cuda"] if onnxruntime.get_device() == "GPU" else [])]


@pytest.fixture(scope="module", autouse=True)
def _gpu():
    try:
        find_gpu()
    except NoGpu:
        pytest.skip("there is no NVIDIA GPU")


@pytest.fixture(autouse=True)
def engine_cache(tmp_path_factory, monkeypatch):
    """One for all these tests, since TensorRT takes minutes to build."""
    folder = tmp_path_factory.getbasetemp() / "引擎 ø"
    monkeypatch.setenv("SHOALRT_CACHE", str(folder))
    return folder


def open_or_skip(bundle, backend):
    try:
        return Pipeline(bundle.folder, backend=backend)
    except Unavailable as error:
        pytest.skip(str(error))


@pytest.mark.parametrize("backend", INSTALLED)
@pytest.mark.parametrize("model", ["edge", "narrow_dmsnet", "narrow_hybrid"])
def test_many_threads_match_the_cpu(model, backend, request, capfd):
    bundle = Bundle.open(model) if model == "edge" else request.getfixturevalue(model)
    picture = demo_picture(bundle.manifest.width, bundle.manifest.height)
    pictures = [np.roll(picture, 17 * shift, axis=1) for shift in range(6)]
    with open_or_skip(bundle, backend) as gpu, Pipeline(bundle.folder, backend="cpu-fp32") as cpu:
        with ThreadPoolExecutor(4) as pool:
            found = list(pool.map(gpu.sessions[0], pictures * 20))
        expected = list(map(cpu.sessions[0], pictures)) * 20
        assert not gpu.sessions[0].capture_failed
    gpu.close()
    assert max(map(relative_error, found, expected)) < TOLERANCE["fp16"]
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("backend", INSTALLED)
def test_a_pipeline_streams_while_another_opens(backend):
    edge = Bundle.open("edge")
    with open_or_skip(edge, backend) as first, ThreadPoolExecutor(1) as pool:
        counts = pool.submit(lambda: [result.count for result in first.stream(CLIP)])
        with open_or_skip(edge, backend) as second:
            again = [result.count for result in second.stream(CLIP)]
        assert counts.result() == pytest.approx(again, rel=1e-2)


@pytest.mark.parametrize("backend", INSTALLED)
def test_nothing_is_built_at_start_up_if_it_was_built_ahead(tiny, backend, monkeypatch):
    if backend in FLAVOURS:
        build_engine(tiny, backend=backend)
    monkeypatch.setattr(
        "shoalrt.backends.tensorrt.backend.compile_engine", lambda _: pytest.fail("It was rebuilt.")
    )
    with open_or_skip(tiny, backend) as pipeline:
        assert pipeline.backend == backend


@pytest.mark.parametrize("kind", KINDS)
def test_nvdec_gives_the_cpus_pictures(tmp_path, kind):
    path = write_hevc(tmp_path / "clip.mp4", **kind)
    with closing(VideoFile(path, gpu=True)) as video:
        next(video.decode())
        assert video.on_gpu
    assert_equal(read(path, gpu=True), read(path, gpu=False))
