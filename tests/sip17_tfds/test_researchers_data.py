"""Arrays, other TFDS data sets, and TFDS's own command."""

import socket

import numpy as np
import pytest

from sip17_tfds import DataError, Source, load, reading

RNG = np.random.default_rng(0)
IMAGES, LABELS = RNG.integers(0, 256, (24, 32, 32, 3), np.uint8), np.arange(24) % 3


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    def refuse(*arguments, **options):
        pytest.fail(f"A connection was tried: {arguments}")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)


def rows(data):
    splits = (data.train, data.validation, data.test)
    return {(i.tobytes(), p) for s in splits for i, p in zip(s.images, s.parts, strict=True)}


@pytest.mark.parametrize(
    ("arrays", "names"),
    [
        ({"images": IMAGES, "labels": LABELS * 5}, ("0", "5", "10")),
        ({"X": IMAGES / 255, "y": np.eye(3)[LABELS], "class_names": list("cab")}, tuple("cab")),
        (
            {"x": IMAGES.transpose(0, 3, 1, 2).astype(int), "y": np.array(list("abc"))[LABELS]},
            tuple("abc"),
        ),
        (
            {
                "x_train": IMAGES[6:],
                "y_train": LABELS[6:, None],
                "x_test": IMAGES[:6],
                "y_test": LABELS[:6],
            },
            tuple("012"),
        ),
    ],
)
def test_an_npz_gives_its_images_and_labels(tmp_path, arrays, names):
    np.savez(tmp_path / "data.npz", **arrays)
    data = load(Source(tmp_path / "data.npz", color=True))
    assert (data.name, data.class_names, len(data.test)) == ("npz", names, 6)
    assert rows(data) == {(i.tobytes(), names[k]) for i, k in zip(IMAGES, LABELS, strict=True)}


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"pixels": IMAGES}, "save 'images' and 'labels'"),
        ({"images": IMAGES, "labels": LABELS[1:]}, "24 images .* 23 labels"),
        ({"images": IMAGES.reshape(24, -1), "labels": LABELS}, r"\[N, H, W\]"),
        ({"images": IMAGES, "labels": LABELS / 2}, "not one class"),
    ],
)
def test_a_wrong_npz_is_named_with_its_fault(tmp_path, arrays, message):
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(DataError, match=message):
        load(Source(manual_dir=tmp_path / "data.npz"))


def test_an_npz_names_the_arrays_that_it_does_not_use(tmp_path, caplog):
    x, y = np.zeros((4, 8, 8), np.uint8), np.arange(4) % 2
    np.savez(tmp_path / "a.npz", x_train=x, y_train=y, x_eval=x, y_eval=y, fold=y)
    items = reading.find(Source(str(tmp_path / "a.npz"))).items
    assert [item.split for item in items] == ["train"] * 4 + ["test"] * 4
    assert "Left out the array(s) 'fold'" in caplog.text


def test_any_tfds_data_set_loads_and_a_second_gives_the_unknown_parts(photos, sizes):
    import tensorflow_datasets as tfds

    class ToyScrews(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {
                "photo": tfds.features.Image(),
                "kind": tfds.features.ClassLabel(names=list("cab")),
            }
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features)
            )

        def _split_generators(self, dl_manager):
            return {"train": self._generate_examples(6, 24), "test": self._generate_examples(0, 6)}

        def _generate_examples(self, start, stop):
            return ((n, {"photo": IMAGES[n], "kind": LABELS[n]}) for n in range(start, stop))

    data = load(Source("tfds:toy_screws", color=True, ood_dataset=photos({"pin": 2})))
    assert (data.name, data.class_names) == ("tfds/toy_screws", tuple("cab"))
    assert (sizes(data), set(data.ood.parts)) == ([15, 3, 6, 2], {"pin"})
    assert rows(data) == {(i.tobytes(), "cab"[k]) for i, k in zip(IMAGES, LABELS, strict=True)}
    own = load(Source(manual_dir=photos({"x": 3, "y": 3}, "own"), ood_dataset="tfds:toy_screws"))
    assert (own.ood.images.shape, set(own.ood.labels)) == ((6, 32, 32, 1), {-1})
    with pytest.raises(DataError, match="tfds:toy_scews is neither"):
        load(Source("tfds:toy_scews"))


@pytest.mark.parametrize("name", ["image_folder", "sip17"])
def test_a_builder_takes_what_tfds_build_passes(photos, cache, name):
    import tensorflow_datasets as tfds

    import sip17_tfds.image_folder.image_folder_dataset_builder
    import sip17_tfds.sip17.sip17_dataset_builder  # noqa: F401

    root = photos({f"Syn_O/train/Fork{n}": 3 for n in (1, 2, 3)})
    options = {"use_case": 2} if name == "sip17" else {}
    builder = tfds.builder_cls(name)(data_dir=cache, config=None, file_format="tfrecord", **options)
    assert not builder.is_prepared()
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(manual_dir=root))
    assert builder.info.features["label"].names == ["Fork1", "Fork2", "Fork3"]
    assert len(list(builder.as_dataset("train"))) == 3
