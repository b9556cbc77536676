import pytest

from angiosweep.errors import UserError
from angiosweep.study.config import canonical, parse_config
from angiosweep.study.files import SHIPPED, read_layers
from angiosweep.study.load import load_study
from angiosweep.study.matching import skeleton
from angiosweep.sweep.preflight import check_models
from angiosweep.training.costs import count_parameters

STUDY = """\
name: mine
base:
  model: {name: moe_adapter, backbone: test_vit, weights: random, depth: 4, decoder_width: 16}
  train: {lr: 3e-4, epochs: 5}
arms:
  plain: {model: {stages: []}}
  moe:
presets:
  short: {base: {train: {epochs: 2, batch_size: 8}}, seeds: 1}
"""


@pytest.fixture
def load(tmp_path):
    def call(*overrides, text=STUDY, **options):
        path = tmp_path / "mine.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_study(path, overrides, **options)

    return call


def configs(study):
    return {arm.name: canonical(arm.config) for arm in study.arms}


def shipped():
    for path in sorted(SHIPPED.glob("*.yaml")):
        presets = {name for _, values in read_layers(path) for name in values.get("presets", {})}
        if path.stem.startswith(("moe_", "transcc_")):
            presets |= {"quick", "paper"}  # which the docs promise
        yield from ((path.stem, preset) for preset in sorted(presets) or [None])


@pytest.mark.parametrize(("name", "preset"), list(shipped()))
def test_every_shipped_study_validates_under_every_preset(name, preset):
    study = load_study(name, preset=preset, data="somewhere")
    points = {arm.name: arm.config for arm in study.arms if arm.config}
    assert points or all(next(arm.space.points()) for arm in study.arms)
    check_models(dict(list(points.items())[:7]), study.definition.resources)
    for config in points.values():
        assert canonical(parse_config(canonical(config))) == canonical(config)


def test_paper_needs_real_data_and_quick_is_the_default():
    assert load_study("moe_ablation").preset == "quick"
    with pytest.raises(UserError, match="--data"):
        load_study("moe_ablation", preset="paper")


def test_the_command_line_beats_the_preset_which_beats_the_file(load):
    train = load("base.train.epochs=7", preset="short").arms[0].config.train
    assert (train.lr, train.batch_size, train.epochs) == (3e-4, 8, 7)


@pytest.mark.parametrize(
    "saved",
    [
        STUDY.replace("\n", "\r\n").encode(),
        STUDY.encode("utf-8-sig"),
        STUDY.encode("utf-16"),
        STUDY.replace("3e-4", '"0.0003"').replace("5}", "5.0}").encode(),
        ("---\n# é\n" + STUDY.rstrip()).encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(load, saved):
    assert configs(load(text=saved)) == configs(load())


def test_yes_and_no_are_read_as_users_mean_them(load):
    model = load("base.model.frozen=no", "base.model.image_branch=on").arms[0].config.model
    assert (model.frozen, model.image_branch) == (False, True)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        (
            "base.model.exprts=2",
            "command line: base.model.exprts: unknown key. Did you mean 'experts'",
        ),
        ("sedes=2", "Did you mean 'seeds'"),
        ("train.epochs=2", "base.train"),
        ("base.model.top_k=5", r"arm moe, top_k is 5, above experts \(4\)"),
        ("base.train.epochs=0", "epochs must be above 0"),
        ("base.train.epochs=true", "cannot be true"),
        ("base.train.epochs=", "base.train.epochs: has no value"),
        ("base.train.lr=.nan", "finite"),
        ("base.train.lr=0,001", "valid number"),
        ("base.model.stages=[0]", "numbered 1 to 4"),
        ("base.model.name=unnet", "Did you mean 'unet'"),
        ("base.model=3", "base.model.name: is missing"),
        ("base.train=[]", "expected keys and values"),
        ("reference=mo", "Did you mean 'moe'"),
        ("seeds=0", "seeds must be"),
        ("seeds=100000", "200,000 trials, and the limit is 100,000"),
        ("seeds", "not key=value"),
        ("seeds=[1", "not valid YAML"),
        ("data.split.val=2", "val must be"),
        ("grid.model.top_k=[1,9]", "top_k is 9"),
        ("grid.model.topk=[1]", "Did you mean 'top_k'"),
        ("plugins=[gone.py]", "gone.py does not exist"),
        ("budget.trials=3", "needs both"),
    ],
)
def test_a_mistake_is_named(load, override, message):
    with pytest.raises(UserError, match=message):
        load(override)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (STUDY + "name: again\n", 'mine.yaml, line 10: found duplicate key "name"'),
        (STUDY.replace("stages", "stage"), "mine.yaml: arms.plain.model.stage: .* 'stages'"),
        (STUDY.replace("  moe:", "\tmoe:"), "line 7"),
        (STUDY + "extends: mine.yaml\n", "extends itself"),
        (STUDY + "seeds: !!python/object/apply:os.getpid []\n", "not valid YAML"),
        (STUDY + "data: &loop {path: *loop}\n", "mine.yaml"),
        ("", "not a study file"),
        (b"name: caf\xe9", "UTF-8"),
    ],
)
def test_a_faulty_file_is_named(load, text, message):
    with pytest.raises(UserError, match=message):
        load(text=text)


def test_an_arm_with_another_model_starts_afresh(load):
    study = load("arms.unet.model.name=unet", "arms.unet.train.loss=bce")
    assert "backbone" not in configs(study)["unet"]["model"]
    assert configs(study)["unet"]["train"]["loss"] == {"name": "bce"}
    assert configs(study)["unet"]["train"]["epochs"] == 5


def test_identical_arms_are_pointed_out(load):
    study = load("arms.a.model={stages: [], experts: 8, top_k: 9}", "arms.b.model.top_k=all",
                 "arms.c.model={top_k: 4, renormalise: false, stages: [4, 3, 2, 1]}")  # fmt: skip
    assert [note.split(" are ")[0] for note in study.notes] == [
        "The arms plain and a",
        "The arms b and c",
    ]


def test_a_grid_leaves_out_the_cells_that_cannot_work(load):
    study = load("arms=null", "grid.model.experts=[1, 2]", "grid.model.top_k=[1, 2]")
    names = [arm.name for arm in study.arms]
    assert names == ["experts=1,top_k=1", "experts=2,top_k=1", "experts=2,top_k=2"]
    assert "Left out 1" in study.notes[0]


def test_paths_start_from_the_file_that_gives_them(tmp_path, monkeypatch):
    (tmp_path / "studies").mkdir()
    (tmp_path / "studies/base.yaml").write_text(STUDY + "data: {path: ../a, external: b}\n")
    (tmp_path / "child.yaml").write_text("extends: studies/base.yaml\nonly: [moe]\n")
    monkeypatch.chdir("/")
    study = load_study(tmp_path / "child.yaml", external=["c"])
    assert (study.name, [arm.name for arm in study.arms]) == ("child", ["moe"])
    assert study.data.path == f"{tmp_path}/studies/../a"
    assert study.data.external == (f"{tmp_path}/studies/b", "/c")


@pytest.mark.parametrize(("kind", "column"), [("total", ""), ("active", "active_")])
def test_a_size_matched_control_has_the_other_arms_parameters(load, kind, column):
    line = f"{{model: {{experts: 1, top_k: 1}}, match: {{arm: moe, parameters: {kind}}}}}"
    arms = {arm.name: arm.config for arm in load(f"arms.control={line}").arms}
    moe, control = (count_parameters(skeleton(arms[name])) for name in ("moe", "control"))
    assert abs(control["parameters"] - moe[f"{column}parameters"]) <= 4 * 64  # half a unit's
    assert arms["control"].model.experts == 1


def test_a_match_that_cannot_be_met_is_refused(load):
    with pytest.raises(UserError, match="within 5%"):
        load("arms.control={model: {stages: []}, match: moe}", "base.model.experts=32")
