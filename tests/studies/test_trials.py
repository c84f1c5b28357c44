import json
from pathlib import Path

import pytest

from istd.core import storage
from istd.core.errors import InputError
from istd.core.options import FINE_TUNING, TrainConfig
from istd.studies.design import ALPHA, DEFAULT_SPACE, NAMED, TOP_K, Design
from istd.studies.trials import Study

NAMES = ("a", "b", "c")


def grid(kind="sweep", given=(), names=NAMES, **design):
    return Study("study", kind, dict(given), Design(**design)).grid(names)


@pytest.fixture
def planned(istd, datasets, tmp_path, monkeypatch):
    """The trials of each study that a command would run, or its error."""
    runners = []

    def keep(given, dry_run):
        runners[:] = given
        return [{"study": runner.study.name, "runs": 0, "left": 0, "seconds": 0} for runner in given]

    monkeypatch.setattr("istd.studies.run.run_studies", keep)

    def plan(*arguments, config="{}"):
        (tmp_path / "job.yaml").write_text(config)
        options = ("--data", *datasets, "--out", tmp_path / "out", "--config", tmp_path / "job.yaml", "--dry_run")
        code, _, errors = istd(*arguments, *options)
        assert code in (0, 2)
        return errors if code else {runner.study.name: runner.grid for runner in runners}

    return plan


def test_the_default_sweep_is_the_papers_alphas_by_five_ks_on_one_set_of_shards(planned):
    trials = planned("sweep")["sweep"]
    settings = {(trial.config.noise.alpha, trial.config.fusion.top_k) for trial in trials}
    assert settings == {(alpha, k) for alpha in (0, 0.2, 0.4, 0.6, 0.8, 1) for k in (0, 1, 3, 5, 10)}
    assert len({trial.key for trial in trials}) == len(trials) == 30
    assert len({trial.generation for trial in trials}) == 1


def test_a_flag_replaces_one_axis_and_yaml_replaces_both(planned):
    assert [t.point for t in planned("sweep", "--alpha", 0.3)["sweep"]] == [
        {ALPHA: 0.3, TOP_K: k} for k in DEFAULT_SPACE[TOP_K]
    ]
    text = "seeds: [4, 5]\nspace:\n  optimizer: {lr: [3e-4, 1]}\n  model_options.widths: [[8, 8, 8, 8]]"
    configs = [trial.config for trial in planned("sweep", config=text)["sweep"]]
    assert [(config.optimizer.lr, config.seed) for config in configs] == [(0.0003, 4), (0.0003, 5), (1, 4), (1, 5)]
    assert configs[0].model_options == {"widths": [8, 8, 8, 8]}


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("space: {noise.alfa: [1]}", "noise.alfa"),
        ("space: {batch.size: [1]}", "batch.size"),
        ("space: {noise.alpha: [0.2, -1]}", "alpha"),
        ("space: {noise.alpha: []}", "noise.alpha"),
        ("space: {loss: [bce, dice]}", "dice"),
        ("space: {batch: [eight]}", "eight"),
        ("space: {steps: [10, 20]}", "same step budget"),
        ("{epochs: 2, space: {batch: [4, 8]}}", "step budget"),
        ("space: {split.seed: [0, 1]}", "one split"),
        ("space: {noise.alpha: {low: 0, high: 1}}", "optuna"),
        ("{search: optuna, space: {noise.alpha: {low: 0, high: 1, log: true}}}", "noise.alpha"),
        ("{search: optuna, space: {fusion.min_ssim: {low: 0, high: 0.5}}}", "shards of its own"),
        ("{search: optuna, seeds: [0, 1]}", "one seed"),
        ("split: {val_share: 0}", "validation frames"),
        ("train_on: [each]", "istd ablate"),
    ],
)
def test_a_wrong_sweep_is_refused_before_any_work(planned, tmp_path, text, named):
    assert named in planned("sweep", config=text)
    assert not (tmp_path / "out").exists()


def test_every_named_study_unfolds_over_three_seeds(planned):
    studies = planned("ablate", "all")
    settings = {
        "alpha": 6,
        "backbone": 2,
        "components": 5,
        "leave-one-out": 6,
        "networks": 10,
        "noise": 6,
        "pooling": 5,
    }
    assert {name: len(trials) for name, trials in studies.items()} == {name: 3 * n for name, n in settings.items()}
    assert studies.keys() == NAMED.keys()


def test_the_components_add_one_remedy_at_a_time_and_the_users_options_win(planned):
    trials = planned("ablate", "components", "--seeds", 7, "--noise.alpha", 0.7, config="steps: 9")["components"]
    remedies = [(t.config.alignment.method, t.config.fusion.top_k, t.config.noise.alpha) for t in trials]
    assert remedies == [("none", 0, 0), ("exact", 0, 0), ("exact", 1, 0), ("exact", 1, 0.7), ("exact", 5, 0)]
    assert [t.config.fusion.select for t in trials] == ["even", "even", "even", "even", "paper"]
    assert {(t.config.seed, t.config.steps, t.config.noise.weight, t.config.augment.tone) for t in trials} == {
        (7, 9, 0.5, 0)
    }


@pytest.mark.parametrize("name", sorted(NAMED.keys() - {"components", "leave-one-out"}))
def test_the_studies_of_the_papers_claims_use_its_remedies(planned, name):
    configs = [trial.config for trial in planned("ablate", name)[name]]
    assert {(c.fusion.select, c.noise.kind, c.noise.attach) for c in configs} == {("paper", "additive", "features")}


def test_an_unknown_study_lists_the_known_ones(planned):
    assert "components" in planned("ablate", "compnents")


def test_each_data_set_is_left_out_or_used_alone_once():
    trials = grid("ablation", train_on=["all_but_one", "each"])
    assert [(trial.group, trial.datasets) for trial in trials[2:4]] == [("without c", ("a", "b")), ("only a", ("a",))]
    assert len({trial.generation for trial in trials}) == 6
    assert len(grid("ablation", names=("a",), train_on=["each", "all"])) == 1
    with pytest.raises(InputError, match="at least two"):
        grid("ablation", names=("a",), train_on=["all_but_one"])


def test_names_that_differ_only_in_odd_characters_get_folders_of_their_own():
    keys = [trial.key for trial in grid("ablation", arms={"../a": {}, "a": {}, "+ a": {}, "红": {}, "蓝": {}})]
    assert len(set(keys)) == 5
    assert not any("/" in key or key.startswith(".") for key in keys)


def test_another_network_does_not_inherit_the_first_ones_options():
    study = Study("study", "ablation", {"model_options": {"widths": [8, 8, 8, 8]}}, Design())
    assert study.config({"model": "acm"}) == TrainConfig(model="acm")
    assert study.config({"model": "slim"}) == study.base


def test_an_arm_or_a_point_that_starts_from_a_model_is_tuned_gently_also_when_it_resumes(planned, model_file, tmp_path):
    text = f"batch: 4\nsteps: 9\narms: {{fresh: {{}}, tuned: {{init: {model_file}}}}}"
    fresh, tuned = (trial.config for trial in planned("sweep", config=text)["sweep"])
    assert (fresh.optimizer, fresh.freeze_batch_norm) == (TrainConfig().optimizer, False)
    assert (tuned.optimizer, tuned.freeze_batch_norm, tuned.batch) == (FINE_TUNING.optimizer, True, 4)
    points = planned("sweep", config=f"batch: 4\nsteps: 9\nspace: {{init: [null, {model_file}]}}")["sweep"]
    assert [trial.config for trial in points] == [fresh, tuned]
    assert "one budget" in planned("sweep", config=f"space: {{init: [null, {model_file}]}}")
    storage.write_json(
        storage.locate(tmp_path / "out/job.json"), fresh.recipe() | {"version": 2, "given": ["batch", "steps"]}
    )
    assert [trial.config for trial in planned("sweep", config=text)["sweep"]] == [fresh, tuned]


def test_an_arms_steps_win_over_the_bases_epochs():
    trials = grid("ablation", {"epochs": 3}, arms={"long": {}, "short": {"steps": 2}, "other": {"epochs": 1}})
    assert [trial.config.epochs for trial in trials] == [3, None, 1]
    assert trials[1].config.steps == 2


def test_new_options_and_defaults_leave_the_shards_of_a_stored_study_under_their_name():
    job = json.loads((Path(__file__).parents[1] / "golden/sweep/job.json").read_text())
    [trial] = Study("sweep", "sweep", {"fusion.candidates": 8}, Design(), job).grid(["sim-cloud", "sim-ground"])
    assert trial.generation == "99dea7ee"
