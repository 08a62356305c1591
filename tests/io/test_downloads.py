import gzip
import http.server
import io
import threading
import zipfile

import pytest

from nodewise.errors import InputError
from nodewise.io import load


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A server on loopback. It maps a file's name to its content, or to its content and an announced length."""
    files = {}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            entry = files.get(self.path[1:], b"")
            content, length = entry if isinstance(entry, tuple) else (entry, len(entry))
            self.send_response(200 if content else 404)
            self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("NODEWISE_MIRROR", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("NODEWISE_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.chdir(tmp_path)
        yield files
        server.shutdown()


def ogb_archive(labels="0\n1\n0\n", claimed_size=None):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, text in {"edge": "0,1\n1,2\n", "node-label": labels}.items():
            archive.writestr(f"arxiv/raw/{name}.csv.gz", gzip.compress(text.encode()))
        if claimed_size:
            archive.infolist()[0].file_size = claimed_size
    return content.getvalue()


def test_a_data_set_is_downloaded_once(mirror, tmp_path):
    mirror["arxiv.zip"] = ogb_archive()
    assert load("ogbn-arxiv").graph.num_edges == 2
    mirror.clear()
    assert load("ogbn-arxiv").graph.num_edges == 2
    assert [path.name for path in (tmp_path / "cache").iterdir()] == ["ogbn-arxiv"]


def test_planetoid_by_name(mirror, data_dir):
    mirror.update({path.name: path.read_bytes() for path in (data_dir / "planetoid").iterdir()})
    assert load("cora").graph.num_edges == 5278


@pytest.mark.parametrize(
    ("served", "message"),
    [
        (b"", "404.*NODEWISE_MIRROR"),
        ((ogb_archive()[:50], 500), "Could not download"),
        (b"<html>Sign in</html>", "zip archive"),
        (ogb_archive(labels="not numbers"), "rows of numbers"),
        ((bytes(2**20), 2**45), "the real file is under"),
        (ogb_archive(claimed_size=2**45), "the real file is under"),
    ],
    ids=["missing", "cut short", "not an archive", "damaged", "announced too large", "unpacks too large"],
)
def test_a_failed_download_leaves_nothing(mirror, tmp_path, served, message):
    mirror["arxiv.zip"] = served
    with pytest.raises(InputError, match=message):
        load("ogbn-arxiv")
    assert not list((tmp_path / "cache").iterdir())
