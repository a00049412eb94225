"""A model folder opens whole, or is refused with the cause."""

import random
import re
import shutil

import numpy as np
import pytest

from fuzz import accepted_share, mutated, with_an_odd_number
from streamphy_ros import Estimator, StreamphyError
from streamphy_ros.model.model import Model
from support import ROOT

PLUME = Model.load("plume").folder


def test_unusable_model_folders_name_the_cause(tmp_path):
    with pytest.raises(StreamphyError, match="plume, vorticity"):
        Estimator.load("plum")
    folder = shutil.copytree(Model.load("plume").folder, tmp_path / "model")
    (folder / "decode.onnx").unlink()
    (folder / "decode.onnx").symlink_to(Model.load("plume").folder / "decode.onnx")
    with pytest.raises(StreamphyError, match="links outside"):
        Estimator.load(folder)
    (folder / "streamphy-model.sha256").unlink()  # as in an older model
    np.savez(folder / "arrays.npz", valid_mask=np.array([print], object))
    with pytest.raises(StreamphyError, match="arrays.npz"):
        Estimator.load(folder)
    (folder / "manifest.yaml").write_text("format: 99")
    with pytest.raises(StreamphyError, match="format 99.*upgrade"):
        Estimator.load(folder)


@pytest.mark.parametrize("name", sorted(f.name for f in PLUME.iterdir() if f.suffix != ".engine"))
@pytest.mark.parametrize("damage", ["zeroed", "cut short"])
def test_a_damaged_model_is_refused_in_one_line(tmp_path, name, damage):
    folder = shutil.copytree(PLUME, tmp_path / "model")
    content = (folder / name).read_bytes()
    half = len(content) // 2
    rest = bytes(4096) + content[half + 4096 :] if damage == "zeroed" else b""
    (folder / name).write_bytes((content[:half] + rest)[: len(content)])
    with pytest.raises(StreamphyError, match="checksum|cannot read") as refusal:
        Estimator.load(folder)
    assert str(folder) in str(refusal.value)
    assert "\n" not in str(refusal.value)


def test_a_changed_digit_in_the_manifest_is_damage(tmp_path):
    manifest = shutil.copytree(PLUME, tmp_path / "model") / "manifest.yaml"
    manifest.write_text(manifest.read_text().replace("step_s: 4.0", "step_s: 5.0"))
    with pytest.raises(StreamphyError, match="manifest.yaml is damaged"):
        Estimator.load(manifest.parent)


def test_a_model_opens_through_links_to_each_of_its_files(tmp_path):
    for file in PLUME.iterdir():
        (tmp_path / file.name).symlink_to(file)
    assert Estimator.load(tmp_path).field().mean.shape == (48, 64)


@pytest.fixture(params=["format-1", "format-2"])
def sample(request, tmp_path):
    """A model from before there were checksums, its manifest cut to what loading needs."""
    folder = shutil.copytree(ROOT / "test/samples" / request.param / "model", tmp_path / "model")
    manifest = folder / "manifest.yaml"
    needed = manifest.read_bytes().partition(b"command:")[0]
    manifest.write_bytes(needed + b"recipe: {forecast: {}}\n")
    return folder


def updated(folder, manifest):
    (folder / "manifest.yaml").write_bytes(manifest)
    estimator = Estimator.load(folder)
    estimator.update([0, 1], [(1, 1), (2, 2)], [0.5, 0.6])
    return estimator


def test_damaged_manifests(sample):
    text = (sample / "manifest.yaml").read_bytes()
    assert accepted_share(lambda seed: updated(sample, mutated(text, random.Random(seed)))) > 0


def test_odd_numbers_in_a_manifest(sample):
    text = (sample / "manifest.yaml").read_bytes()

    def attempt(seed):
        return updated(sample, with_an_odd_number(text, random.Random(seed)))

    assert accepted_share(attempt) > 0.4


@pytest.mark.parametrize(
    ("line", "cause"),
    [(b"memory: {order: 8, width: 7}", r"width as \[8, 7\]"), (b"crs: UTM", "crs: .* not the WKT")],
)
def test_a_manifest_that_does_not_fit_its_model_is_refused(sample, line, cause):
    text = re.sub(rb"memory: .*", line, (sample / "manifest.yaml").read_bytes())
    with pytest.raises(StreamphyError, match=cause):
        updated(sample, text)
