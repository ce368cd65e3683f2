"""What fine-tuning changed, on pictures that it did not train on."""

from collections.abc import Sequence

from shoalrt.arrays import Image
from shoalrt.frame import Frame
from shoalrt.resize import resize
from shoalrt.result import Result
from shoalrt_export.checkpoint import Checkpoint
from shoalrt_export.data.sample import Sample
from shoalrt_export.evaluation.metrics import Metrics
from shoalrt_export.evaluation.scoring import pooled, score


def measure(model: Checkpoint, samples: Sequence[Sample]) -> Metrics:
    """The metrics of `shoalrt eval`, in PyTorch, so that no export is needed."""
    config = model.network.config

    def analyse(image: Image) -> Result:
        outputs = model.predict(resize(image, config.width, config.height))
        return Result.from_outputs(Frame(image), "pytorch", outputs)

    return pooled([score(analyse, len(config.classes), sample) for sample in samples])
