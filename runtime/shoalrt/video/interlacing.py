"""Deinterlacing, for the frames that need it."""

from collections.abc import Iterable, Iterator
from fractions import Fraction

import av
from av.filter import Graph


def progressive(frames: Iterable[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    """One frame for each frame."""
    graph: Graph | None = None
    current: tuple[object, ...] = ()
    for frame in frames:
        kind = frame.interlaced_frame, frame.width, frame.height, frame.format.name
        if kind != current:
            yield from _through(graph, None)
            graph, current = _graph(frame) if frame.interlaced_frame else None, kind
        yield from _through(graph, frame) if graph else [frame]
    yield from _through(graph, None)


def _graph(frame: av.VideoFrame) -> Graph:
    graph = Graph()
    source = graph.add(
        "buffer",
        video_size=f"{frame.width}x{frame.height}",
        pix_fmt=frame.format.name,
        time_base=str(frame.time_base or Fraction(1, 90000)),
        colorspace=str(frame.colorspace),
        range=str(frame.color_range),
    )
    graph.link_nodes(source, graph.add("bwdif", "mode=send_frame"), graph.add("buffersink"))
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
