"""Public data sets, downloaded by name into a cache."""

from __future__ import annotations

import logging
import os
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from nodewise.errors import InputError
from nodewise.io.messages import reading
from nodewise.io.planetoid import PARTS

PLANETOID_URL = "https://github.com/kimiyoung/planetoid/raw/master/data"
OGB_URL = "https://snap.stanford.edu/ogb/data/nodeproppred"


@dataclass(frozen=True)
class Download:
    url: str
    files: tuple[str, ...]
    inner: str
    """The path to read, inside the folder of downloaded and unpacked files."""
    max_bytes: int
    """A generous bound on each file's size, packed or unpacked."""


DOWNLOADS = {
    **{
        name: Download(PLANETOID_URL, tuple(f"ind.{name}.{part}" for part in PARTS), name, 2**27)
        for name in ("cora", "citeseer", "pubmed")
    },
    **{
        f"ogbn-{name}": Download(OGB_URL, (f"{name}.zip",), name, gib * 2**30)
        for name, gib in (("arxiv", 1), ("proteins", 4), ("products", 16))
    },
}


def cache_folder() -> Path:
    import pooch

    return Path(os.environ.get("NODEWISE_CACHE") or pooch.os_cache("nodewise")).expanduser()


@contextmanager
def downloaded(name: str) -> Iterator[Path]:
    """The path of a public data set. A fresh download enters the cache only once the block has read it."""
    download, cache = DOWNLOADS[name], cache_folder()
    if (cache / name).is_dir():
        yield cache / name / download.inner
        return
    try:
        cache.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=f".{name}-", dir=cache)
    except OSError as error:
        raise InputError(
            f"Can't write to the cache {cache} ({error}). Set NODEWISE_CACHE to another folder."
        ) from error
    with scratch:
        folder = Path(scratch.name) / name
        folder.mkdir()
        url = (os.environ.get("NODEWISE_MIRROR") or download.url).rstrip("/")
        logging.getLogger("nodewise").info("Downloading %s from %s into %s", name, url, cache)
        for file in download.files:
            _fetch(f"{url}/{file}", folder / file, download.max_bytes)
        yield folder / download.inner
        if not (cache / name).exists():  # Another process may have been quicker.
            folder.rename(cache / name)


def _fetch(url: str, path: Path, max_bytes: int) -> None:
    import pooch

    limit = _SizeLimit(url, max_bytes)
    try:
        pooch.HTTPDownloader(progressbar=limit, chunk_size=2**20)(url, str(path), None)
    except OSError as error:
        raise InputError(
            f"Could not download {url} ({error}). Check the connection, set NODEWISE_MIRROR to a server that has "
            "the file, or give the path of a copy instead of the name."
        ) from error
    if path.suffix == ".zip":
        with reading(url, "a zip archive"), zipfile.ZipFile(path) as archive:
            limit.check(sum(member.file_size for member in archive.infolist()))
            archive.extractall(path.parent)
        path.unlink()


@dataclass
class _SizeLimit:
    """Stands in for pooch's progress bar, which is told the announced size and then of each chunk."""

    url: str
    max_bytes: int
    total: int = 0
    received: int = 0

    def check(self, size: int) -> None:
        if size > self.max_bytes:
            raise InputError(
                f"{self.url} comes to {size / 2**20:,.0f} MiB or more, and the real file is under "
                f"{self.max_bytes / 2**20:,.0f} MiB. Set NODEWISE_MIRROR to a server that has the real one."
            )

    def update(self, size: int) -> None:
        self.received += size
        self.check(max(self.total, self.received))

    def reset(self) -> None:
        self.received = 0

    def close(self) -> None:
        pass
