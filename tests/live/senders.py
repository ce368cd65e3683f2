"""Real senders on loopback: FFmpeg's command, and MediaMTX as the RTSP and RTMP server."""

import json
import random
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

PASSWORD = "hunter2"


def free_port():
    """An even one, as RTP takes the next too."""
    for port in random.Random().sample(range(20000, 30000, 2), 100):
        with (
            socket.socket() as tcp,
            socket.socket(type=socket.SOCK_DGRAM) as udp,
            suppress(OSError),
        ):
            tcp.bind(("127.0.0.1", port))
            udp.bind(("127.0.0.1", port))
            return port
    raise OSError("no port is free")


@contextmanager
def running(*command, **options):
    with subprocess.Popen(list(map(str, command)), stdin=subprocess.DEVNULL, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def media_server(folder):
    """Yields its process and its ports. Reading needs the password."""
    ports = {"rtsp": free_port(), "rtmp": free_port()}
    settings = {
        "logLevel": "error",
        "rtspTransports": ["tcp"],
        **{f"{name}Address": f"127.0.0.1:{port}" for name, port in ports.items()},
        **dict.fromkeys(["hls", "webrtc", "srt"], False),
        "authInternalUsers": [
            {"user": "any", "permissions": [{"action": "publish"}]},
            {"user": "pilot", "pass": PASSWORD, "permissions": [{"action": "read"}]},
        ],
        "paths": {"all_others": None},
    }
    (folder / "server.yml").write_text(json.dumps(settings))
    with running("mediamtx", folder / "server.yml", cwd=folder) as process:
        for port in ports.values():
            while process.poll() is None and not _listening(port):
                time.sleep(0.02)
        assert process.poll() is None
        yield process, ports


def _listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Link:
    """One way of sending: `url` is what shoalrt is given."""

    def __init__(self, scheme, port=None):
        place = f"127.0.0.1:{port or free_port()}"
        self.url, self._output = {
            "udp": (f"udp://{place}", ["-f", "mpegts", f"udp://{place}?pkt_size=1316"]),
            "rtp": (f"rtp://{place}", ["-f", "rtp", "-payload_type", 96, f"rtp://{place}"]),
            "rtsp": (
                f"rtsp://pilot:{PASSWORD}@{place}/rov",
                ["-f", "rtsp", "-rtsp_transport", "tcp", f"rtsp://{place}/rov"],
            ),
            "rtmp": (
                f"rtmp://{place}/rov?user=pilot&pass={PASSWORD}",
                ["-f", "flv", f"rtmp://{place}/rov"],
            ),
        }[scheme]

    def send(self, size="160x96", *options):
        """A moving test card, encoded as it goes."""
        return self._ffmpeg(
            *(
                "-re",
                "-f",
                "lavfi",
                "-i",
                f"testsrc2=size={size}:rate=15",
                "-c:v",
                "libx264",
                "-g",
                8,
            ),
            *("-preset", "ultrafast", "-tune", "zerolatency", *options),
        )

    def replay(self, clip, speed=1):
        return self._ffmpeg("-readrate", speed, "-stream_loop", -1, "-i", clip, "-c", "copy")

    def _ffmpeg(self, *source):
        command = "ffmpeg", "-v", "quiet", *source, *self._output
        return running(*command, stdout=subprocess.DEVNULL)


@contextmanager
def frozen(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def shoalrt_run(*arguments, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return running(sys.executable, "-m", "shoalrt", "run", *arguments, **pipes | options)
