"""Comparing a session with the FP32 graph on the CPU, which every GPU session must pass."""

from contextlib import closing

from shoalrt.backends.agreement import TOLERANCE, Disagreement, relative_error
from shoalrt.backends.gpu import Gpu
from shoalrt.backends.gpu_session import SLOTS, GpuSession, Model
from shoalrt.backends.onnx_runtime import open_cpu
from shoalrt.backends.session import Session
from shoalrt.bundle import Bundle
from shoalrt.demo import demo_picture


def error_against_cpu(session: Session, bundle: Bundle) -> float:
    """The worst `relative_error` on the demo picture, over enough calls to use every slot."""
    picture = demo_picture(bundle.manifest.width, bundle.manifest.height)
    with closing(open_cpu(bundle)) as cpu:
        expected = cpu(picture)
    return max(relative_error(session(picture), expected) for _ in range(SLOTS))


def checked_session(model: Model, bundle: Bundle, gpu: Gpu) -> GpuSession:
    """Old engines are checked too: a new driver changes the code that they run."""
    manifest = bundle.manifest
    session = GpuSession(model, (manifest.height, manifest.width, 3), gpu.name)
    try:
        if (error := error_against_cpu(session, bundle)) > TOLERANCE["fp16"]:
            raise Disagreement(
                f"{manifest.name} on {gpu.name} differs from the CPU's result by {error:.1%}, "
                f"where {TOLERANCE['fp16']:.0%} is allowed. Use another backend, and send us "
                "the file from `shoalrt doctor --json FILE`."
            )
    except BaseException:
        session.close()
        raise
    return session
