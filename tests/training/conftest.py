import shutil

import pytest
from safetensors.torch import load_file

from angiosweep.data.load import packed
from angiosweep.data.prepare import prepare
from angiosweep.data.settings import DataSettings
from angiosweep.study.config import parse, parse_config
from angiosweep.study.merging import merge
from angiosweep.training.fit import fit
from tests.tiny import DATA, tiny_moe


@pytest.fixture(scope="module")
def fold():
    return prepare(parse(DataSettings, DATA)).folds[0]


@pytest.fixture
def train(fold, tmp_path, tiny_weights):
    def run(changes=None, seed=1, **options):
        config = parse_config(merge(tiny_moe(tiny_weights), changes or {}))
        file = tmp_path / "state.safetensors"
        fitted = fit(config, seed, packed(fold.train.pack), fold.train, fold.val, file, **options)
        return fitted, load_file(shutil.copy(file, tmp_path / f"{len(list(tmp_path.iterdir()))}"))

    return run
