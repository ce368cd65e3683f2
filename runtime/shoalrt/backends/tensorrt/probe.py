"""Trying the kernels before a build: an engine whose plugins cannot launch still builds."""

from contextlib import ExitStack

from shoalrt.backends import cuda
from shoalrt.backends.gpu import Gpu, Unavailable
from shoalrt.backends.tensorrt.plugins import gpu_kernels
from shoalrt.errors import BackendError
from shoalrt.kernels import Descriptor


def require_kernels(gpu: Gpu) -> None:
    """Launch the smallest one. It fails if they have no code for this GPU, or too new a runtime."""
    kernels = gpu_kernels()
    with cuda.current(), ExitStack() as owner:
        stream = cuda.Stream(owner)
        x, output = (
            Descriptor("float32", shape, int(cuda.Buffer(shape, "float32", owner).device))
            for shape in ((1, 1, 1, 1), (1, 1, 2))
        )
        try:
            kernels.launch("AxialPool", [x], output, {}, 0, int(stream.handle))
        except BackendError as error:
            raise Unavailable(
                f"{kernels.path} does not run on the {gpu.name}. {error} Run "
                f"`CUDAARCHS={gpu.architecture.removeprefix('sm')} SHOALRT_CUDA=1 pip install .` "
                f"in shoalrt's source tree, with an nvcc for CUDA {gpu.cuda[0]}.{gpu.cuda[1]} or "
                "earlier, which is what the driver runs."
            ) from error
        stream.wait()
