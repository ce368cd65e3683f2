"""Metrics as text."""

from collections.abc import Mapping

from shoalrt_export.evaluation.metrics import Metrics

HEADINGS = {
    "images": "Images",
    "acc": "Acc",
    "iou": "IoU",
    "f1": "F1",
    "pa": "PA",
    "mcpa": "mCPA",
    "miou": "mIoU",
    "mf1": "mF1",
    "mae": "MAE",
    "rmse": "RMSE",
    "mape": "MAPE",
    "accuracy": "Accuracy",
    "pearson_r": "r",
    "empty_mean": "On empty",
}


def table(title: str, rows: Mapping[str, Metrics]) -> str:
    """A line for each row, with a column for each metric that any of them has."""
    keys = [key for key in HEADINGS if any(row.get(key) is not None for row in rows.values())]
    cells = [[title, *(HEADINGS[key] for key in keys)]]
    cells += [[name, *(_cell(key, row.get(key)) for key in keys)] for name, row in rows.items()]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join([name.ljust(widths[0]), *map(str.rjust, values, widths[1:])])
        for name, *values in cells
    )


def _cell(key: str, value: float | None) -> str:
    return "-" if value is None else f"{value:.{0 if key == 'images' else 3}f}"
