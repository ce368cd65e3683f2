import base64
import http.client
import re
import socket
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from shoalrt import InputError, OutputError
from shoalrt.demo import CLIP
from shoalrt.picture.clarity import PAPER_THRESHOLDS
from shoalrt.serve.board import Board
from shoalrt.serve.server import serving
from shoalrt.survey.rows import row_of
from tests.live.senders import shoalrt_run
from tests.waiting import workers_remain

TOKEN = "a long enough token"


@pytest.fixture
def board(pipeline):
    board = Board("edge", "cpu")
    with pipeline.stream(CLIP) as stream:
        board.follow("<b>dive</b>", stream)
        board.show(result := next(stream), row_of(result, PAPER_THRESHOLDS))
    return board


def get(url, path, **headers):
    with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=30)) as connection:
        connection.request("GET", path, headers=headers)
        return connection.getresponse().status


def test_the_page_follows_the_link(page, link, tmp_path):
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    with shoalrt_run(link.url, "-o", tmp_path, "--listen=0") as run:
        url = next(found[0] for line in run.stderr if (found := re.search(r"http\S+", line)))
        requested = []
        page.on("request", lambda request: requested.append(request.url))
        with link.send():
            page.goto(url)
            expect(page.locator("#count")).to_have_text(re.compile(r"^\d+$"))
            expect(page.locator("#picture")).to_have_js_property("naturalWidth", 160)
            expect(page.locator("#fps")).to_contain_text("FPS")
            expect(page.locator("#history")).to_have_attribute("d", re.compile("L"))
        expect(page.locator("#alarm")).to_have_text("No signal")
        assert not page.inner_text("#count").isdigit()
        with link.send("320x240"):
            expect(page.locator("#picture")).to_have_js_property("naturalWidth", 320)
            expect(page.locator("#link")).to_have_text("up")
    expect(page.locator("#alarm")).to_have_text("shoalrt is not answering")
    assert url.startswith("http://127.0.0.1:") and all(url[:-1] in each for each in requested)


def test_a_browser_with_the_token_sees_names_as_text(browser, board):
    from playwright.sync_api import expect

    login = {"username": "", "password": TOKEN}
    with (
        serving(board, "127.0.0.1", 0, TOKEN) as url,
        browser.new_page(http_credentials=login) as page,
    ):
        page.goto(url)
        expect(page.locator("#source")).to_have_text("<b>dive</b>", timeout=30_000)


def test_another_site_can_neither_read_nor_show_it(browser, board):
    attempt = """async (url) => [
        await fetch(url + "state.json").then(() => "read", () => "refused"),
        await new Promise((done) => Object.assign(new Image(), {
            onload: () => done("shown"), onerror: () => done("refused"), src: url + "frame.jpg"})),
    ]"""
    with serving(board, "127.0.0.1", 0, "") as url, serving(board, "127.0.0.1", 0, "") as other:
        with browser.new_context(bypass_csp=True) as context:
            page = context.new_page()
            page.goto(url)
            assert page.evaluate(attempt, url) == ["read", "shown"]
            assert page.evaluate(attempt, other) == ["refused", "refused"]
        assert get(url, "/state.json", Host="rebound.example") == 403
        assert get(url, "/state.json", Host="localhost:8765") == 200


def test_every_path_needs_the_token(board):
    def login(password):
        return "Basic " + base64.b64encode(f"pilot:{password}".encode()).decode()

    with serving(board, "127.0.0.1", 0, TOKEN) as url:
        for path in ("/", "/page.js", "/state.json", "/frame.jpg"):
            tries = ["", "Basic é", login("wrong"), login(TOKEN)]
            assert [get(url, path, Authorization=text) for text in tries] == [401, 401, 401, 200]


@pytest.mark.parametrize("token", ["", "short"])
def test_beyond_loopback_is_refused_without_a_token(board, token):
    with pytest.raises(InputError, match="SHOALRT_TOKEN"), serving(board, "0.0.0.0", 0, token):
        pass


def test_a_port_in_use_is_a_plain_error(board):
    with serving(board, "127.0.0.1", 0, "") as url, pytest.raises(OutputError, match="--listen"):
        serving(board, "127.0.0.1", urlsplit(url).port, "").__enter__()


def test_a_viewer_that_never_reads_holds_nothing_up(board):
    with socket.socket() as stalled, serving(board, "127.0.0.1", 0, "") as url:
        stalled.connect(("127.0.0.1", urlsplit(url).port))
        stalled.sendall(b"GET /frame.jpg HTTP/1.1\r\nHost: localhost\r\n\r\n" * 300)
        assert get(url, "/frame.jpg") == 200
    assert not workers_remain()
