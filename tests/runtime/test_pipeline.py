import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

import shoalrt
from shoalrt import Frame, Pipeline
from shoalrt.bundle import SHIPPED
from shoalrt.demo import demo_picture
from shoalrt.resize import resize
from shoalrt.video.file import VideoFile
from shoalrt.video.timing import Sampler
from tests.runtime.clips import number_of, numbered, numbered_clip
from tests.waiting import workers_remain


@pytest.fixture(scope="module")
def school():
    return demo_picture(960, 540)


def test_a_result_describes_the_frame(pipeline, school):
    result = pipeline(school)
    assert result.count == result.density.sum() and 12 < result.count < 30
    assert (result.mask.shape, result.mask.dtype) == ((540, 960), np.uint8)
    assert np.unique(result.mask).tolist() == [0, 1]
    assert result.fish_fraction == pytest.approx(result.mask.mean(), abs=0.005)
    assert (result.backend, result.status) == ("cpu", "ok")


def test_plain_water_has_no_fish(pipeline):
    result = pipeline(np.full((360, 640, 3), (20, 110, 150), np.uint8))
    assert result.count < 0.1 and not result.mask.any()


@pytest.mark.parametrize("clip", ["salmon_cage_green.mp4", "coho_murky.mp4"])
def test_grain_is_not_counted_as_faint_fish(pipeline, shared, clip):
    rng, clean, grainy = np.random.default_rng(0), 0, 0
    for frame in VideoFile(shared / "data/video" / clip).frames(Sampler(2)):
        image = resize(frame.image, 640, 384)
        clean += pipeline(image).count
        grainy += pipeline(cv2.convertScaleAbs(image + rng.normal(0, 2, (384, 640, 1)))).count
    assert grainy == pytest.approx(clean, rel=0.3) and clean > 20


def test_channel_order_and_strides_do_not_matter(pipeline, school):
    expected = pipeline(school).density
    assert np.array_equal(pipeline(school[..., ::-1], bgr=True).density, expected)
    assert np.array_equal(pipeline(np.asfortranarray(school)).density, expected)


def test_results_own_their_arrays(pipeline, school):
    reused = school.copy()
    result = pipeline(reused)
    density = result.density.copy()
    reused[:] = 0
    pipeline(reused)
    assert np.array_equal(result.frame.image, school) and np.array_equal(result.density, density)


@pytest.mark.parametrize(
    "image",
    [
        "dive.mp4",
        np.zeros((8, 8), np.uint8),
        np.zeros((8, 8, 4), np.uint8),
        np.zeros((8, 8, 3), np.float32),
        np.zeros((0, 8, 3), np.uint8),
        np.broadcast_to(np.uint8(0), (50_000, 50_000, 3)),
    ],
)
def test_wrong_arrays_are_clear_errors(pipeline, image):
    with pytest.raises(shoalrt.InputError, match=r"H x W x 3 uint8|8K"):
        pipeline(image)


def test_threads_get_their_own_answers(pipeline, school):
    pictures = [school[:, : 300 * n] for n in (1, 2, 3)] * 2
    with ThreadPoolExecutor(3) as pool:
        counts = [result.count for result in pool.map(pipeline, pictures)]
    assert counts == [pipeline(picture).count for picture in pictures]


def test_a_stream_gives_what_single_calls_give(pipeline, tmp_path):
    results = list(pipeline.stream(numbered_clip(tmp_path / "a.mp4", 8)))
    assert [(r.frame.index, number_of(r.frame.image)) for r in results] == [
        (n, n) for n in range(8)
    ]
    assert all(np.array_equal(r.scores, pipeline(r.frame.image).scores) for r in results)


def test_an_iterable_is_never_read_ahead(pipeline):
    images = iter([numbered(n) for n in range(4)])
    stream = pipeline.stream(images, fps=10)
    assert [next(stream).frame.time_s for _ in range(2)] == [0, 0.1]
    assert number_of(next(images)) == 2


def test_smoothing_goes_by_time_and_skips_damage(pipeline, school):
    empty = numbered(0)
    frames = [
        Frame(empty, 0, 0.0),
        Frame(empty, 1, 0.1),
        Frame(school, 2, 0.2, damaged=True),
        Frame(school, 3, 0.3),
        Frame(school[:, ::-1], 4, 5.0),  # the same picture again would be frozen
    ]
    results = list(pipeline.stream(frames))
    low, high = results[0].count, results[-1].count
    assert [result.count_smooth for result in results] == [low, low, None, low, high]


def test_leaving_a_loop_early_releases_the_threads(pipeline, tmp_path):
    path = numbered_clip(tmp_path / "a.mp4", 50)
    for _ in pipeline.stream(path):
        break
    assert not workers_remain()
    with pytest.raises(ZeroDivisionError):
        for result in pipeline.stream(path):
            result.frame.time_s / result.frame.index
    assert not workers_remain()


def test_closing_ends_streams_and_can_be_repeated(tmp_path):
    pipeline = Pipeline()
    stream = pipeline.stream(numbered_clip(tmp_path / "a.mp4", 50))
    next(stream)
    pipeline.close()
    pipeline.close()
    assert list(stream) == [] and not workers_remain()
    with pytest.raises(shoalrt.ShoalError, match="closed"):
        pipeline(numbered(0))


def test_nan_never_becomes_a_count(school):
    with Pipeline() as pipeline:
        real = pipeline.sessions[0]
        pipeline.sessions = [lambda image: {k: v * np.nan for k, v in real(image).items()}]
        with pytest.raises(shoalrt.BackendError, match="not numbers"):
            pipeline(school)
        pipeline.sessions = [real]


def test_a_pair_takes_the_mask_from_one_and_the_count_from_the_other(pipeline, school):
    with Pipeline("hybrid") as counter:
        counted = counter(school)
    assert counted.mask is None and counted.fish_fraction is None
    for models in (("edge", "hybrid"), ("hybrid", "edge")):
        with Pipeline(*models, backend="cpu") as pair:
            result = pair(school)
        assert result.count == pytest.approx(counted.count, rel=0.03)
        assert np.array_equal(result.mask, pipeline(school).mask)
    with pytest.raises(shoalrt.BundleError, match="a segmenter and a counter"):
        Pipeline("hybrid", "hybrid")


def edit_manifest(folder, **changes):
    path = folder / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda folder: edit_manifest(folder, format=2, graphs="new"), "format 2 is newer"),
        (lambda folder: edit_manifest(folder, width=0), "width"),
        (lambda folder: edit_manifest(folder, weights={"file": "../x", "sha256": ""}), "weights"),
        (lambda folder: (folder / "manifest.json").write_bytes(b"\xff{"), "Invalid JSON"),
        (lambda folder: (folder / "manifest.json").unlink(), "not a model"),
        (lambda folder: (folder / "weights.safetensors").write_bytes(b"x"), "damaged"),
        (lambda folder: (folder / "int8.onnx").unlink(), "missing"),
    ],
)
def test_a_bad_bundle_is_refused(tmp_path, harm, message):
    folder = shutil.copytree(SHIPPED / "edge", tmp_path / "宁德 ø")
    Pipeline(folder).close()
    harm(folder)
    with pytest.raises(shoalrt.BundleError, match=message):
        Pipeline(folder, backend="cpu")


def test_the_library_is_silent_and_needs_no_torch():
    program = (
        "import sys, shoalrt, shoalrt.demo\n"
        "next(shoalrt.Pipeline().stream(shoalrt.demo.CLIP)).mask\n"
        "assert not {'torch', 'onnx', 'shoalrt_export'} & sys.modules.keys()"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
