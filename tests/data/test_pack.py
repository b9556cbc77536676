import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from angiosweep.data import load
from angiosweep.data.decode import in_order
from angiosweep.data.pack import open_pack
from angiosweep.data.settings import DataSettings, PhantomSettings
from tests.data.trees import pairs, picture, read, save, vessel


@pytest.fixture
def decoded(monkeypatch):
    """The names of the images that get decoded."""
    names, decode = [], load.decode

    def spy(items, **options):
        names.append(items[0].name)
        return decode(items, **options)

    monkeypatch.setattr(load, "decode", spy)
    return names


def test_a_second_start_reads_no_image_but_notices_a_change(tmp_path, decoded):
    pairs(tmp_path, "{}.bmp", "{}_gt.bmp", range(3))
    with ThreadPoolExecutor(3) as pool:
        (key,) = {pack.key for pack in pool.map(read, [tmp_path] * 3)}
    assert read(tmp_path).key == key and len(decoded) == 3
    before = (tmp_path / "1.bmp").stat()
    save(tmp_path / "1.bmp", picture("changed"))  # of the same size, and back-dated
    os.utime(tmp_path / "1.bmp", ns=(before.st_atime_ns, before.st_mtime_ns))
    np.testing.assert_array_equal(read(tmp_path).grey(1), picture("changed"))


def test_a_pack_is_self_contained_and_is_rebuilt_if_deleted(tmp_path):
    data = pairs(tmp_path / "set", "{}.png", "{}_gt.png", range(2))
    save(data / "0.png", picture(0, (9, 11)))
    save(data / "0_gt.png", vessel((9, 11)))
    pack = read(data)
    copy = open_pack(shutil.move(pack.folder, tmp_path / "elsewhere"))
    for again in (pickle.loads(pickle.dumps(copy)), read(data)):
        assert (again.key, again.cases) == (pack.key, pack.cases)
        np.testing.assert_array_equal(again.mask(0), vessel((9, 11)))
        np.testing.assert_allclose(again.image(1), picture("1.png") / 127.5 - 1, atol=1e-6)


def test_decoding_never_runs_far_ahead():
    started = []
    for done in in_order(lambda number: started.append(number) or number, range(2000)):
        assert len(started) <= done + 2 * os.cpu_count() + 1
    assert done == 1999


def test_phantoms_follow_from_their_seed_and_have_dark_vessels():
    def phantoms(patients, seed):
        return load.load_pack(DataSettings(phantoms=PhantomSettings(patients, 2, 64, seed)))

    pack = phantoms(4, 0)
    assert pack.synthetic and len({case.group for case in pack.cases}) == 4
    assert phantoms(2, 0).cases == pack.cases[:4] != phantoms(2, 1).cases
    for index in range(8):
        image, mask = pack.image(index), pack.mask(index)
        assert 0.01 < mask.mean() < 0.2 and image[mask].mean() < image[~mask].mean() - 0.3


def test_heavy_libraries_load_only_when_needed():
    code = (
        "import sys, angiosweep.data.prepare, angiosweep.scoring.outside;"
        "print({'SimpleITK', 'pydicom', 'scipy', 'skimage', 'openpyxl', 'torch'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
