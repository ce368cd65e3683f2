import json
import shutil

import cv2
import numpy as np
import pytest

from shoalrt import Pipeline
from shoalrt.bundle import SHIPPED, Bundle
from shoalrt.picture.quality import score
from shoalrt_export.data.formats import read_dataset
from shoalrt_export.evaluation.metrics import by_range, confusion, count_metrics, mask_metrics


def test_mask_metrics_worked_by_hand():
    truth = np.uint8([[0, 0, 0, 0, 0, 1], [1, 1, 2, 2, 255, 255]])
    found = np.uint8([[0, 0, 0, 1, 1, 1], [1, 0, 2, 1, 1, 0]])
    pixels = confusion(truth, found, 4)  # the last class is absent, and so in no mean
    assert pixels[:3, :3].tolist() == [[3, 2, 0], [1, 2, 0], [0, 1, 1]]
    assert mask_metrics(pixels) == pytest.approx(
        {
            "acc": 7 / 10,
            "iou": 4 / 7,
            "f1": 8 / 11,
            "pa": 6 / 10,
            "mcpa": (3 / 5 + 2 / 3 + 1 / 2) / 3,
            "miou": (3 / 6 + 2 / 6 + 1 / 2) / 3,
            "mf1": (6 / 9 + 4 / 8 + 2 / 3) / 3,
        }
    )


def test_every_pixel_of_a_huge_mask_is_counted():
    empty = np.zeros((4321, 7681), np.uint8)
    assert confusion(empty, empty, 2)[0, 0] == empty.size


def test_count_metrics_worked_by_hand():
    assert count_metrics([(0, 1), (10, 8), (20, 24)]) == pytest.approx(
        {
            "mae": 7 / 3,
            "rmse": 7**0.5,
            "mape": 0.2,
            "accuracy": 0.8,
            "pearson_r": 230 / (200 * 278) ** 0.5,
            "empty_mean": 1,
        }
    )


def test_ranges_are_the_papers():
    ranges = by_range([(count, count + 1) for count in (0, 59, 60, 139, 180, 214)])
    images = {name: row["images"] for name, row in ranges.items()}
    assert images == {"under 60": 2, "60-99": 1, "100-139": 1, "180 or more": 2}


@pytest.mark.filterwarnings("error")
def test_no_fish_divides_by_nothing():
    counts = count_metrics([(0, 0.0), (0, 0.5)])
    assert (counts["mae"], counts["mape"], counts["pearson_r"]) == (0.25, None, None)
    masks = mask_metrics(np.array([[9, 0], [0, 0]]))
    assert (masks["acc"], masks["iou"], masks["miou"]) == (1, None, 1)


def test_eval_reports_what_the_pipeline_gives(cli, labelled, tmp_path):
    bundle = shutil.copytree(SHIPPED / "edge", tmp_path / "copy")
    cli("eval", labelled, "--model", bundle, "--backend=cpu", "-o", tmp_path, "--record")
    metrics = json.loads((tmp_path / "eval" / "metrics.json").read_text())["sets"]["scenes"]
    examples = [sample.load() for sample in read_dataset([labelled]).samples]
    with Pipeline(backend="cpu") as pipeline:
        pairs = [(example, pipeline(example.image)) for example in examples]
    both, either = np.sum([((e.mask & r.mask).sum(), (e.mask | r.mask).sum()) for e, r in pairs], 0)
    assert metrics["iou"] == pytest.approx(both / either)
    assert metrics["mae"] == pytest.approx(
        np.mean([abs(len(e.points) - r.count) for e, r in pairs])
    )
    assert Bundle.open(bundle).manifest.accuracy["scenes"] == metrics
    assert cv2.imread(str(tmp_path / "eval" / "worst.jpg")).shape[0] > 2 * 288


def test_eval_divides_the_images_by_clarity(cli, labelled, tmp_path):
    scores = [score(sample.load().image) for sample in read_dataset([labelled]).samples]
    uciqe, uiqm = np.median(scores, 0)
    cli("eval", labelled, "-o", tmp_path, "--uciqe", uciqe, "--uiqm", uiqm)
    metrics = json.loads((tmp_path / "eval" / "metrics.json").read_text())
    high, medium, low = metrics["clarity"].values()
    assert high["images"] == low["images"] == sum(u > uciqe and q > uiqm for u, q in scores)
    total_error = sum(level["mae"] * level["images"] for level in (high, medium, low))
    assert total_error / len(scores) == pytest.approx(metrics["all"]["mae"])
    assert metrics["clarity_medians"] == pytest.approx({"uciqe": uciqe, "uiqm": uiqm}, abs=0.01)


def test_the_shipped_edge_is_as_accurate_as_its_manifest_says(cli, shared, tmp_path):
    cli("eval", *(shared / "data" / "val" / name for name in ("uiis", "suim")), "-o", tmp_path)
    metrics = json.loads((tmp_path / "eval" / "metrics.json").read_text())
    assert metrics["all"]["iou"] >= 0.69
    recorded = Bundle.open("edge").manifest.accuracy
    for name, measured in metrics["sets"].items():
        assert measured == pytest.approx(recorded[name], rel=0.02)
