"""Deinterlacing and tone mapping, for the frames that need them."""

from collections.abc import Iterable, Iterator
from fractions import Fraction

import av
from av.filter import Graph

DEINTERLACE = ("bwdif", "mode=send_frame")
TONE_MAP = ("scale", "out_transfer=bt709:out_primaries=bt709:intent=relative_colorimetric")
HDR_TRANSFERS = {16, 18}
"""PQ and HLG."""


def as_displayed(
    frames: Iterable[av.VideoFrame], *, deinterlace: bool = True
) -> Iterator[av.VideoFrame]:
    """One progressive, standard-range frame for each frame."""
    graph: Graph | None = None
    current: tuple[object, ...] = ()
    for frame in frames:
        needs = {
            DEINTERLACE: deinterlace and frame.interlaced_frame,
            TONE_MAP: frame.color_trc in HDR_TRANSFERS,
        }
        filters = [spec for spec, needed in needs.items() if needed]
        if (wanted := (filters, frame.width, frame.height, frame.format.name)) != current:
            yield from _through(graph, None)
            graph, current = _graph(frame, filters) if filters else None, wanted
        yield from _through(graph, frame) if graph else [frame]
    yield from _through(graph, None)


def _graph(frame: av.VideoFrame, filters: list[tuple[str, str]]) -> Graph:
    graph = Graph()
    source = graph.add(
        "buffer",
        video_size=f"{frame.width}x{frame.height}",
        pix_fmt=frame.format.name,
        time_base=str(frame.time_base or Fraction(1, 90000)),
        colorspace=str(frame.colorspace),
        range=str(frame.color_range),
    )
    graph.link_nodes(source, *(graph.add(*spec) for spec in filters), graph.add("buffersink"))
    graph.configure()
    return graph


def _through(graph: Graph | None, frame: av.VideoFrame | None) -> Iterator[av.VideoFrame]:
    """What comes out after `frame` goes in. None flushes."""
    if graph is None:
        return
    graph.vpush(frame)
    while True:
        try:
            yield graph.vpull()
        except (av.BlockingIOError, av.EOFError):
            return
