"""The short cut through composition gives what Hydra's own sweeper and composition give."""

import shutil

import pytest
from hydra import compose, initialize_config_dir, version
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser

from bpexp import InputError
from bpexp.config.compose import compose_jobs, to_job
from bpexp.config.grammar import parse
from bpexp.config.loader import CONF, own_hydra
from bpexp.config.request import make_request


def runs_of(*overrides):
    return make_request(compose_jobs(overrides))


@pytest.mark.parametrize(
    "overrides",
    [
        "depth=1,2 lr=0.1,1e-3 seed=range(2)",
        "data=iris,xor lr=range(0.25,0.75,0.25) epochs=3",
        "hidden=[4],[8,4] activation=choice(relu,tanh) batch_size=full",
        "data=glob(*s,exclude=digits) width=sort(3,1)",
        "+base=4,8 width=${base} lr=0.1",
        "~keep ++seed=3,4 depth=2 depth=3",
        "data=file data.path=a.csv,b.csv data.target=2",
        "data=mnist,fashion_mnist,parity,spirals,digits",
    ],
)
def test_jobs_are_those_of_hydras_sweeper_and_composition(overrides):
    with own_hydra(), initialize_config_dir(str(CONF), version_base="1.3"):
        parser = OverridesParser.create(GlobalHydra.instance().config_loader())
        (grid,) = BasicSweeper.split_arguments(parser.parse_overrides(overrides.split()), None)
        expected = [to_job(compose("config", job)) for job in grid]
        assert compose_jobs(overrides.split()) == expected
        assert compose("config").seed == 0  # the caller's Hydra is still there


def test_overrides_are_read_as_hydra_reads_them():
    values = (
        "0 -0 007 12 1_000 -3 0.5 1. .5 1e-3 1e3 -2.5e-07 1E3 true True null inf nan -inf infinity relu _a"
    )
    values += " a1 e5 '' 'a' '1' 'a,b' 'a=b' 1,2 a,1.5,null 'a','b' range(0) range(7) range(1,3) [1]"
    for text in (f"{key}={value}" for key in ("lr", "data.path") for value in values.split()):
        assert repr(parse(text)) == repr(OverridesParser.create().parse_override(text))


@pytest.mark.parametrize(
    ("sweep", "widths"),
    [
        ("sort(range(4,15,4),reverse=true)", [12, 8, 4]),
        ("sort(range(14,3,-4))", [6, 10, 14]),
        ("int(sort(sweep=range(4,15,4),reverse=true))", [12, 8, 4]),
    ],
)
def test_sorting_a_range_keeps_its_values(sweep, widths):
    assert [job["width"] for job in compose_jobs([f"width={sweep}"])] == widths


def test_an_edited_config_file_counts(tmp_path, monkeypatch):
    conf = shutil.copytree(CONF, tmp_path / "conf")
    monkeypatch.setattr("bpexp.config.compose.CONF", conf)
    monkeypatch.setattr("bpexp.config.loader.CONF", conf)
    text = (conf / "config.yaml").read_text()
    for edited, key, value in (
        (text + "epochs: 7\n", "epochs", 7),
        (text.replace("data: iris", "data: xor"), "data.name", "xor"),
    ):
        (conf / "config.yaml").write_text(edited)
        assert compose_jobs(["lr=1"])[0][key] == value


def test_a_callers_hydra_app_and_bpexp_dont_notice_each_other(tmp_path, monkeypatch):
    store = ConfigStore.instance()
    monkeypatch.setattr(store, "repo", dict(store.repo))
    for name in ("schema", "config"):
        store.store(name=name, node={"mine": 1})
    with initialize_config_dir(str(tmp_path), job_name="theirs", version_base="1.2"):
        assert len(compose_jobs(["experiment=depth_vs_loss"])) == 80
        config = compose("schema", return_hydra_config=True)
        assert (set(config), config.hydra.job.name, str(version.getbase())) == (
            {"mine", "hydra"},
            "theirs",
            "1.2",
        )


def test_an_experiment_of_ones_own_under_the_command_line(tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment" / "mine.yaml").write_text(
        "# @package _global_\ndefaults: [override /data: xor]\nepochs: 7\nwidth: ${epochs}\n"
        "init_seed: ${hydra:job.num}\nhydra: {sweeper: {params: {depth: '1,2', lr: '0.1,0.2'}}}\n"
    )
    jobs = compose_jobs(["experiment=mine", "lr=5", "epochs=9"], tmp_path)
    found = [(job["data.name"], job["depth"], job["lr"], job["width"], job["init_seed"]) for job in jobs]
    assert found == [("xor", 1, 5, 9, 0), ("xor", 2, 5, 9, 1)]


@pytest.mark.parametrize(
    ("override", "values"),
    [
        ("data.target=好瓜", ["好瓜"]),
        ("data.target=weight (kg)", ["weight (kg)"]),
        ("data.target=好瓜,it's", ["好瓜", "it's"]),
        ("data.target='a,b'", ["a,b"]),
        ("data.target=[好瓜, b c]", [["好瓜", "b c"]]),
        ("data.target=-1", [-1]),
        ("data.path=my data (1).csv", ["my data (1).csv"]),
        ("data.path=[old] a=b.csv", ["[old] a=b.csv"]),
        ("data.path=C:\\data\\a.csv", ["C:\\data\\a.csv"]),
        ("data.delimiter=,", [","]),
        ("data.delimiter=;", [";"]),
        ("out=1e3", ["1e3"]),
        ("plugins=[my file.py,二.py]", [["my file.py", "二.py"]]),
    ],
)
def test_text_arrives_as_it_was_typed(override, values):
    assert [job[override.partition("=")[0]] for job in compose_jobs([override])] == values


def test_a_comma_in_an_existing_path_isnt_a_sweep(tmp_path):
    (tmp_path / "a,b.csv").touch()
    assert len(compose_jobs([f"data.path={tmp_path / 'a,b.csv'}"])) == 1


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("lr=1e-3", "lr=0.001"),
        ("lr=0.30000000000000004", "lr=0.3"),
        ("lr=1 weight_decay=0", "lr=1.0 weight_decay=0.0"),
        ("depth=2 width=32", "hidden=[32,32]"),
        ("depth=2 activation=relu", "activation=[relu,relu]"),
        ("output=auto loss=null", "output=sigmoid loss=cross_entropy"),
        ("momentum=0.5 leak=0.1 lr_scales=[1,1]", "device=cpu workers=1 check=false out=elsewhere"),
        ("depth=0 width=9 activation=tanh dropout=0.5", "hidden=[]"),
        ("batch_size=90", "batch_size=full"),
    ],
)
def test_one_run_however_it_is_spelt(one, other):
    assert runs_of(*one.split()).runs[0].id == runs_of(*other.split()).runs[0].id


def test_a_setting_without_effect_doesnt_multiply_the_grid_and_says_so():
    request = runs_of("optimizer=sgd,momentum", "momentum=0.5,0.8,0.9", "dtype=float64")
    assert len({run.id for run in request.runs}) == 4
    assert request.notes == ("momentum has no effect with optimizer=sgd, so those runs train once.",)
    assert request.swept == ("optimizer", "momentum")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("dpth=2", "unknown key 'dpth'. Did you mean 'depth'"),
        ("dpth=1,2", "unknown key 'dpth'"),
        ("+learning_rate=0.1", "unknown key 'learning_rate'"),
        ("data.pth=a", "Did you mean 'data.path'"),
        ("data=irs", "Did you mean 'iris'"),
        ("data=table.csv", "data=file data.path="),
        ("experiment=nope", "Could not find 'experiment/nope'"),
        ("hydra/launcher=joblib", "give cluster="),
        ("arms=a", "arms takes names"),
        ("arms={a:relu}", "arms takes names"),
        ("arms={a:{}},{b:{}}", "takes one value"),
        ("arms={a:{los:x}}", "arm 'a': unknown key 'los'. Did you mean 'loss'"),
        ("arms={a:{seed:1}}", "all arms share"),
        ("arms={a:{lr:-1}}", "lr must be a number"),
        ("arms={a:{lr:1},b:{}} lr=1,2", "both swept .lr=1,2. and set by the arm 'a'"),
        ("arms={a:{lr:1},b:{lr:2}} lr=3", "every arm sets lr"),
        ("arms={a:{},b:{}} seed=range(60000)", "limit is 100,000"),
        ("lr=0.1,-1", "lr must be a number from 0 up, not -1"),
        ("lr=nan", "lr must be a number"),
        ("lr=true", "lr must be a number"),
        ("lr=fast", "lr must be a number"),
        ("lr=0.1,", "cannot read the override"),
        ("lr=${nothing}", "nothing"),
        ("lr=interval(0,1)", "isn't a list of values"),
        ("lr=range(0,1,0)", "limit"),
        ("seed=range(0)", "no values"),
        ("seed=null", "seed must be a whole number"),
        ("depth=1.5", "depth must be a whole number"),
        ("hidden=8", "a list in brackets"),
        ("hidden=[8,8] depth=3", "contradicts depth=3"),
        ("loss=mse", "unknown loss 'mse'"),
        ("output=linear loss=cross_entropy", "logarithm"),
        ("depth=3 lr_scales=[1,1,1]", "has 3 factors, but depth=3 has 4 layers"),
        ("depth=3 activation=[relu,tanh]", "2 entries for 3 hidden layers"),
        ("schedule=step lr_decay=2", "can't exceed 1"),
        ("dropout=1", "dropout must be"),
        ("batch_size=all", "a number of rows, or full"),
        ("dtype=float32,float64", "takes one value"),
        ("plugins=[nowhere.py]", "doesn't exist"),
        ("data=parity data.bits=many", "data.bits"),
        ("seed=range(100000000)", "limit is 100,000"),
        ("seed=range(1000) lr=range(1000)", "limit is 100,000"),
        ("width=10000000", "limit of 65,536"),
        ("width=20000 depth=2", "limit is 200,000,000"),
        ("width=10000 depth=2 seed=range(1000)", "GB of weights"),
    ],
)
def test_bad_settings_are_named_in_a_few_lines(overrides, message):
    with pytest.raises(InputError, match=message) as caught:
        runs_of(*overrides.split())
    assert len(str(caught.value).splitlines()) <= 4
