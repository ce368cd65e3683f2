"""GPU sessions against fakes, which prove our own order of calls and nothing about a GPU."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_equal

from shoalrt import BackendError, Pipeline
from shoalrt.backends import cuda, onnx_cuda
from shoalrt.backends.agreement import Disagreement
from shoalrt.backends.gpu_session import SLOTS, WARM_UP
from shoalrt.backends.onnx_runtime import open_cpu
from tests.backends.tiny import open_one, picture, write_tiny

both = pytest.mark.parametrize("backend", ["tensorrt", "tensorrt-rtx"])


@both
def test_threads_each_get_their_own_result_and_keep_it(machine, tiny, backend, capfd):
    with closing(open_one(tiny, backend)) as session, ThreadPoolExecutor(5) as pool:
        allocations = machine.driver.calls["cuMemAlloc"], machine.driver.calls["cuMemHostAlloc"]
        results = list(pool.map(session, map(picture, range(30))))
    assert_equal(results, [machine.cpu(picture(seed)) for seed in range(30)])
    assert allocations == (machine.driver.calls["cuMemAlloc"], 3 * SLOTS)
    assert not machine.driver.live and not machine.driver.contexts
    assert capfd.readouterr() == ("", "")


@both
def test_two_frames_are_in_flight_at_once(machine, tiny, backend):
    meeting = threading.Barrier(2, timeout=20)

    def compute(image):
        meeting.wait()
        return machine.cpu(image)

    with closing(open_one(tiny, backend)) as session, ThreadPoolExecutor(2) as pool:
        machine.fakes[backend].compute = compute
        results = list(pool.map(session, [picture(0), picture(1)]))
    assert_equal(results, [machine.cpu(picture(0)), machine.cpu(picture(1))])


def test_tensorrt_frames_are_graph_replays(machine, tiny):
    with closing(open_one(tiny, "tensorrt")) as session:
        before = machine.driver.calls.copy()
        session(picture(0))
        assert set(machine.driver.calls - before) == {
            "cuCtxPushCurrent",
            "cuThreadExchangeStreamCaptureMode",
            "cuGraphLaunch",
            "cuStreamSynchronize",
            "cuCtxPopCurrent",
        }
    assert machine.fakes["tensorrt"].seen.enqueues == SLOTS * (WARM_UP + 1)


def test_the_callers_capture_mode_is_restored(driver):
    with pytest.raises(KeyError), cuda.current():
        with cuda.current():
            pass
        assert driver.capture_mode == "THREAD_LOCAL"
        raise KeyError
    assert driver.capture_mode == "GLOBAL" and not driver.contexts


def test_rtx_is_left_to_capture_its_own_graph(machine, tiny):
    open_one(tiny, "tensorrt-rtx").close()
    strategies = [c.cuda_graph_strategy.name for c in machine.fakes["tensorrt-rtx"].seen.configs]
    assert strategies == ["WHOLE_GRAPH_CAPTURE"] * SLOTS
    assert not machine.driver.calls["cuStreamBeginCapture"]


def test_an_engine_that_cannot_be_captured_still_runs(machine, tiny):
    machine.fakes["tensorrt"].capturable = False
    with closing(open_one(tiny, "tensorrt")) as session:
        assert session.capture_failed
        assert_equal(session(picture(0)), machine.cpu(picture(0)))
    assert not machine.driver.live


def test_close_waits_for_a_running_call_and_may_be_repeated(machine, tiny):
    session, started, finish = open_one(tiny, "tensorrt"), threading.Event(), threading.Event()

    def compute(image):
        started.set()
        finish.wait(20)
        return machine.cpu(image)

    machine.fakes["tensorrt"].compute = compute
    with ThreadPoolExecutor(3) as pool:
        call = pool.submit(session, picture(0))
        assert started.wait(20)
        closes = [pool.submit(session.close) for _ in range(2)]
        with pytest.raises(TimeoutError):
            closes[0].result(0.1)
        finish.set()
    assert_equal(call.result(), machine.cpu(picture(0)))
    assert [close.exception() for close in closes] == [None, None] and not machine.driver.live
    with pytest.raises(BackendError, match="closed"):
        session(picture(0))


def test_a_dropped_session_is_released(machine, tiny):
    open_one(tiny, "tensorrt")
    gc.collect()
    assert machine.driver.calls["cuMemAlloc"] and not machine.driver.live


def test_a_failed_call_gives_its_slot_back(machine, tiny):
    with closing(open_one(tiny, "tensorrt")) as session:
        machine.driver.failing = {"cuGraphLaunch"}
        for _ in range(SLOTS + 1):
            with pytest.raises(BackendError, match="cuGraphLaunch gave CUDA_ERROR_OUT_OF_MEMORY"):
                session(picture(0))
        machine.driver.failing = set()
        assert_equal(session(picture(1)), machine.cpu(picture(1)))


@pytest.mark.parametrize("function", ["cuStreamCreate", "cuMemAlloc", "cuMemcpyDtoHAsync"])
def test_a_failed_start_leaks_nothing(machine, tiny, function):
    machine.driver.failing = {function}
    with pytest.raises(BackendError, match=function):
        open_one(tiny, "tensorrt")
    assert not machine.driver.live and not machine.driver.contexts


@pytest.mark.parametrize("image", [picture(0)[:1], picture(0).astype(np.float32)])
def test_a_picture_is_never_broadcast_or_cast(machine, tiny, image):
    with closing(open_one(tiny, "tensorrt")) as session, pytest.raises(BackendError, match="uint8"):
        session(image)


def test_results_name_the_backend(machine, tiny):
    with Pipeline(tiny.folder) as gpu, Pipeline(tiny.folder, backend="cpu") as cpu:
        found, expected = gpu(picture(0)), cpu(picture(0))
    assert (found.backend, found.count) == ("tensorrt", expected.count)


@pytest.fixture
def cuda_on_cpu(driver, monkeypatch):
    """The real ONNX Runtime on its CPU provider. Lists each run's stream and thread."""
    threads, run = [], onnxruntime.InferenceSession.run_with_iobinding
    create = onnxruntime.InferenceSession.__init__

    def remember_stream(session, graph, options, providers, **more):
        create(session, graph, options, providers, **more)
        if isinstance(providers[0], tuple):
            session.stream = int(providers[0][1]["user_compute_stream"])
            session.replays = providers[0][1]["enable_cuda_graph"] == "1"

    def run_on_stream(session, *arguments):
        assert driver.capture_mode == "THREAD_LOCAL"
        threads.append((session.stream, threading.get_ident()))
        driver.put(session.stream, lambda: run(session, *arguments))

    monkeypatch.setattr(onnxruntime.InferenceSession, "__init__", remember_stream)
    monkeypatch.setattr(onnxruntime.InferenceSession, "run_with_iobinding", run_on_stream)
    monkeypatch.setattr(onnx_cuda, "PROVIDER", "CPUExecutionProvider")
    monkeypatch.setattr(onnx_cuda, "MEMORY", "cpu")
    return threads


def test_onnx_runtime_runs_in_our_buffers_on_one_thread_a_slot(cuda_on_cpu, driver, tiny, capfd):
    with closing(open_one(tiny, "cuda")) as session, ThreadPoolExecutor(4) as pool:
        results = list(pool.map(session, map(picture, range(12))))
    cpu = open_cpu(tiny)
    assert_equal(results, [cpu(picture(seed)) for seed in range(12)])
    assert len(set(cuda_on_cpu)) == SLOTS and not driver.live and not session.capture_failed
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("method", ["__init__", "run_with_iobinding"])
def test_onnx_runtime_runs_without_a_cuda_graph_and_says_so(
    cuda_on_cpu, driver, tiny, monkeypatch, method
):
    working = getattr(onnxruntime.InferenceSession, method)

    def refusing(session, *arguments, **more):
        working(session, *arguments, **more)
        if getattr(session, "replays", False):
            raise RuntimeError("It cannot be captured.")

    monkeypatch.setattr(onnxruntime.InferenceSession, method, refusing)
    with closing(open_one(tiny, "cuda")) as session:
        assert session.capture_failed
        assert_equal(session(picture(0)), open_cpu(tiny)(picture(0)))
    assert not driver.live


def test_onnx_runtime_is_checked_against_fp32(cuda_on_cpu, driver, tmp_path):
    with pytest.raises(Disagreement, match="differs from the CPU"):
        open_one(write_tiny(tmp_path / "wrong", fp16_operator="LpPool"), "cuda")
    assert not driver.live


def test_onnx_runtime_may_not_quietly_take_the_cpu(driver, tiny, monkeypatch):
    """Without CUDA's libraries, onnxruntime-gpu lists CUDA and then makes a CPU session."""
    listed, create = ["CUDAExecutionProvider", "CPUExecutionProvider"], onnxruntime.InferenceSession
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: listed)
    monkeypatch.setattr(
        onnxruntime, "InferenceSession", lambda graph, *_, **__: create(graph, None, listed[1:])
    )
    with pytest.raises(BackendError, match="cannot load CUDA"):
        open_one(tiny, "cuda")
    assert not driver.live
