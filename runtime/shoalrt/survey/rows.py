"""One event as plain values: a row of frames.csv, and a line of JSON."""

from typing import Any

from shoalrt.frame import Gap
from shoalrt.picture.clarity import Quality
from shoalrt.stream import Event

COLUMNS = (
    *("frame", "time_s", "status", "count", "count_smooth", "fish_fraction"),
    *("crowding", "centre_x", "centre_y", "uciqe", "uiqm", "clarity"),
    *("utc", "age_s", "dropped"),
)
DECIMALS = 4

Row = dict[str, Any]


def row_of(event: Event, thresholds: Quality) -> Row:
    """Every column is present. Measurements are None unless the status is `ok`."""
    row: Row = dict.fromkeys(COLUMNS)
    if isinstance(event, Gap):
        row.update(time_s=event.time_s, status="gap", utc=event.utc)
    else:
        frame = event.frame
        row.update(frame=frame.index, time_s=frame.time_s, status=event.status)
        if frame.utc:
            row.update(utc=frame.utc, age_s=event.age_s, dropped=frame.dropped)
        if event.status == "ok":
            row.update(count=event.count, count_smooth=event.count_smooth)
            row.update(fish_fraction=event.fish_fraction, crowding=event.crowding)
            row["centre_x"], row["centre_y"] = event.centre or (None, None)
            if event.quality:
                row.update(event.quality._asdict(), clarity=event.quality.clarity(thresholds))
    row["utc"] = row["utc"] and row["utc"].isoformat(timespec="milliseconds")
    return {name: rounded(value) for name, value in row.items()}


def rounded(value: Any) -> Any:
    return round(value, DECIMALS) if isinstance(value, float) else value
