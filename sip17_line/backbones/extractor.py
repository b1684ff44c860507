"""Features of images, computed once and cached under a hash of the pixels."""

import concurrent.futures
import contextlib
import functools
import hashlib
import itertools
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sip17_core import files
from sip17_core.cores import CORES
from sip17_core.errors import UsageError
from sip17_line import onnx_model
from sip17_line.backbones.weights import Backbone

_CHUNK = 64  # Images between two commits, which is the most that an interruption loses.


def view(images: np.ndarray, index: int) -> np.ndarray:
    """Returns `[..., H, W, C]`, mirrored if `index` is 4 to 7, after `index % 4` quarter turns."""
    turned = np.rot90(images, index % 4, axes=(-3, -2))
    return turned[..., ::-1, :] if index >= 4 else turned


class Preparation(NamedTuple):
    """What is done to an image before its views are taken, and a name that tells it from others."""

    name: str = ""
    work: Callable[[np.ndarray], np.ndarray] = np.asarray


_AS_IT_IS = Preparation()


class Extractor:
    """Runs a model from uint8 `images` `[B, H, W, 3]` to `features` `[B, F]`, behind a cache.

    Attributes:
        model: The ONNX file's bytes.
        computed: How many views were not in the cache so far.
    """

    def __init__(self, model: bytes, cache_dir: files.StrPath | None) -> None:
        self.model, self.computed = model, 0
        # Another runtime or processor rounds otherwise, and 8-bit arithmetic amplifies that.
        simd = np.show_config(mode="dicts")["SIMD Extensions"]
        platform = f"{onnx_model.runtime().__version__} {simd}".encode()
        name = f"{hashlib.sha256(model + platform).hexdigest()[:24]}.sqlite"
        self._path = Path(cache_dir, "sip17_features", name) if cache_dir else None

    @classmethod
    def of(cls, backbone: Backbone, size: int, cache_dir: files.StrPath | None) -> "Extractor":
        """Returns the extractor of a backbone's own features, for images of `size` by `size`."""
        from sip17_line.backbones.graph import Graph

        graph = Graph()
        images = graph("Div", graph.cast("images", np.float32), 255.0)
        graph("Identity", backbone(graph, images, size), name="features")
        model = graph.model(
            {"images": (np.uint8, ["B", size, size, 3])},
            {"features": (np.float32, ["B", backbone.width])},
        )
        return cls(model.SerializeToString(), cache_dir)

    def features(
        self,
        images: np.ndarray,
        views: Sequence[int] = (0,),
        progress: Callable[[int], object] = lambda count: None,
        preparation: Preparation = _AS_IT_IS,
    ) -> np.ndarray:
        """Returns float32 `[N, len(views), F]`.

        Args:
            images: Grey or RGB, uint8 `[N, H, W, C]`.
            views: Indices for `view`.
            progress: Told how many more images are done.
            preparation: It is skipped for an image whose features are cached.
        """
        if not len(images):
            return np.empty((0, len(views), self._session.get_outputs()[0].shape[1]), np.float32)
        with self._cache() as cache, concurrent.futures.ThreadPoolExecutor(CORES) as pool:
            for start in range(0, len(images), _CHUNK):
                rows = self._chunk(images[start : start + _CHUNK], views, preparation, cache, pool)
                if not start:
                    result = np.empty((len(images), *rows.shape[1:]), np.float32)
                result[start : start + _CHUNK] = rows
                progress(len(rows))
        return result

    def _chunk(
        self,
        images: np.ndarray,
        views: Sequence[int],
        preparation: Preparation,
        cache: sqlite3.Connection,
        pool: concurrent.futures.Executor,
    ) -> np.ndarray:
        name = preparation.name.encode()
        digests = [hashlib.sha256(image.tobytes() + name).digest()[:16] for image in images]
        keys = [[digest + bytes([index]) for index in views] for digest in digests]
        found, missing = {}, {}
        for image, row in zip(images, keys, strict=True):
            for key in row:
                stored = cache.execute("SELECT value FROM features WHERE key = ?", [key]).fetchone()
                if stored:
                    found[key] = stored[0]
            if lacking := tuple(key for key in row if key not in found):
                missing[lacking] = image
        if missing:
            session = self._session

            def run(lacking: tuple[bytes, ...]) -> list[tuple[bytes, bytes]]:
                prepared = preparation.work(missing[lacking])
                return [(key, _run(session, view(prepared, key[-1]))) for key in lacking]

            made = dict(itertools.chain.from_iterable(pool.map(run, missing)))
            with cache:
                cache.executemany("INSERT OR REPLACE INTO features VALUES (?, ?)", made.items())
            found |= made
            self.computed += len(made)
        values = b"".join(found[key] for row in keys for key in row)
        return np.frombuffer(values, "<f4").reshape(len(images), len(views), -1)

    @functools.cached_property
    def _session(self) -> Any:
        return onnx_model.session(self.model)

    @contextlib.contextmanager
    def _cache(self) -> Iterator[sqlite3.Connection]:
        if self._path:
            self._path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with contextlib.closing(sqlite3.connect(self._path or ":memory:", timeout=600)) as db:
                db.execute("CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, value BLOB)")
                yield db
        except sqlite3.Error as error:
            raise UsageError(
                f"The feature cache {self._path} cannot be used ({error}); delete that file, free "
                "some space, or use another --data_dir."
            ) from error


def _run(session: Any, image: np.ndarray) -> bytes:
    """One image at a time, so that its features do not depend on what else is in a batch."""
    rgb = np.ascontiguousarray(np.broadcast_to(image, (1, *image.shape[:2], 3)))
    return session.run(["features"], {"images": rgb})[0].astype("<f4").tobytes()
