import json
import shutil

import pytest
from typer.testing import CliRunner

from earlycall.cli import build_app
from earlycall.errors import InputError
from earlycall.experiments.replay.evaluation import Experiment, evaluate
from earlycall.experiments.sweep.ablation import ablate_folder
from earlycall.experiments.sweep.job import sweep_folder
from earlycall.experiments.sweep.settings import Sweep
from earlycall.experiments.tracking.tables import HEADLINE
from earlycall.registry import Limits, limits_of, load_predictor
from earlycall.registry.aliases import RegisteredModel
from earlycall.stopping.settings import Recipe
from earlycall.stopping.training import fit_predictor
from tests.backbones.cases import tiny_qwen
from tests.sweep.processes import children

HELD = "simulated-1"
NAME = "earlycall-simulated"
RECIPE = Recipe(folds=2, accuracy=0.85, max_distortion=8, stride=3)
SWEEP = Sweep(recipe=RECIPE, backbones=("lightgbm", "logistic"), trials=2, orders=2, hold_out=(HELD,))
BRIEF = SWEEP.model_copy(update={"backbones": ("logistic",), "trials": 1, "baselines": False})

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("store")]


def earlycall(*arguments):
    return CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("out")


@pytest.fixture(scope="module")
def result(store, simulated, out):
    return sweep_folder(simulated, SWEEP, out)


def test_the_runs_form_a_tree_with_the_same_metrics_throughout(store, result):
    parent, backbones = store.get_run(result.run_id), children(store, result.run_id)
    assert set(backbones) == {"lightgbm tuned", "lightgbm untuned", "logistic tuned", "logistic untuned"}
    trials = children(store, backbones["logistic tuned"].info.run_id)
    assert set(trials) == {"logistic trial 0 (untuned)", "logistic trial 1"}
    for runs, source in (([parent, *backbones.values()], "held-out"), (trials.values(), "out-of-fold")):
        for run in runs:
            assert (run.info.status, run.data.tags["measured_on"]) == ("FINISHED", source)
            assert {"coverage", "steps_saved", "distortion", "search/steps_saved"} <= set(run.data.metrics)
    for name in ("history", "paper", "step-cap", "repeated-action", "random-subset"):
        assert f"baseline/{name}/steps_saved" in parent.data.metrics
    assert {"comparison.md", "comparison.png", "decisions.csv"} <= {a.path for a in store.list_artifacts(result.run_id)}
    assert f"| {result.comparison.winner} (winner) |" in parent.data.tags["mlflow.note.content"]


def test_the_pages_lead_with_figures_and_link_the_winner_to_its_version(store, result):
    parent, winner = store.get_run(result.run_id), children(store, result.run_id)[result.comparison.winner]
    link = f"[Version 1](#/models/{NAME}/versions/1)"
    first_line = parent.data.tags["mlflow.note.content"].splitlines()[0]
    assert link in first_line and f"steps saved {parent.data.metrics['steps_saved']:.1%}" in first_line
    assert link in winner.data.tags["mlflow.note.content"]
    assert (winner.data.tags["is_winner"], winner.data.tags["model_version"]) == ("True", "1")
    assert f"({winner.data.params['backbone']}, default recipe)" in result.verdict.reason
    assert store.get_experiment(parent.info.experiment_id).tags["mlflow.experimentKind"] == "custom_model_development"


def test_the_winner_is_the_searchs_best_and_its_figures_are_evaluates(store, result, out, dataset):
    written = json.loads((out / "comparison.json").read_text())
    winner = written["rows"][written["winner"]]
    assert winner["search_steps_saved"] == max(row.get("search_steps_saved", 0) for row in written["rows"].values())
    recipe = load_predictor(f"models:/{NAME}/1").recipe
    expected = evaluate(dataset, Experiment(recipe=recipe, hold_out=(HELD,), orders=2, baselines=())).figures
    assert expected["steps_saved"] > 0
    for key in HEADLINE:
        assert winner[key] == store.get_run(result.run_id).data.metrics[key] == pytest.approx(expected[key])


def test_held_out_labels_reach_neither_the_search_nor_the_choice(result, simulated, tmp_path):
    flipped = shutil.copytree(simulated, tmp_path / "flipped")
    file = flipped / "runs" / f"{HELD}.jsonl"
    runs = map(json.loads, file.read_text().splitlines())
    file.write_text("".join(json.dumps(run | {"resolved": not run["resolved"]}) + "\n" for run in runs))
    other = sweep_folder(flipped, SWEEP.model_copy(update={"baselines": False}))
    ours, theirs = result.comparison, other.comparison
    assert (theirs.winner, theirs.parameters) == (ours.winner, ours.parameters)
    for label, row in theirs.rows.items():
        assert all(value == ours.rows[label][key] for key, value in row.items() if key.startswith("search_"))
    assert other.verdict.champion is None
    assert other.verdict.finding != "passed"


def test_the_champion_is_the_winning_recipe_fitted_on_all_the_data(result, dataset):
    assert result.verdict.promoted
    champion = load_predictor(f"models:/{NAME}/1")
    assert champion.recipe.parameters == result.comparison.parameters[result.comparison.winner]
    assert champion.model_id == fit_predictor(dataset, champion.recipe).model_id


def test_a_weaker_challenger_is_measured_beside_the_champion_and_turned_down(store, result, simulated):
    timid = BRIEF.model_copy(update={"recipe": RECIPE.replace(min_step=6)})
    verdict = sweep_folder(simulated, timid).verdict
    assert (verdict.version, verdict.champion) == (2, 1)
    assert f"against {result.verdict.figures.steps_saved:.2%}" in verdict.reason
    assert store.get_registered_model(NAME).aliases == {"champion": 1, "challenger": 2}

    again = earlycall("promote", "--data", simulated)
    assert again.exit_code == 1
    assert all(f"without simulated-{number} " in again.output for number in range(4))
    assert "saves no more steps" in again.output
    assert earlycall("promote", NAME, "--force").exit_code == 0
    assert "champion is version 1. It saves more" in earlycall("promote", "--data", simulated, "--version", 1).output


def test_a_sweep_with_looser_limits_does_not_replace_the_champion(result, simulated):
    model = RegisteredModel(NAME)
    model.set_limits(champion := model.alias("champion"), Limits())
    verdict = sweep_folder(simulated, BRIEF).verdict
    assert (verdict.finding, verdict.champion, limits_of(NAME)) == ("rejected", champion, Limits())
    assert "--accuracy 0.85 --max-distortion 8 --loosen-limits" in str(verdict)


def test_a_folder_of_outcomes_gives_a_model_of_history_alone(dataset, tmp_path):
    (tmp_path / "table").mkdir()
    dataset.runs.select("agent", "task_id", "resolved", "steps").write_csv(tmp_path / "table" / "outcomes.csv")
    result = sweep_folder(tmp_path / "table", Sweep(recipe=RECIPE, orders=2))
    assert result.comparison.winner == "history alone"
    assert any(note.startswith("No paper baseline") for note in result.comparison.notes)
    predictor = load_predictor("models:/earlycall-table@challenger")
    assert (predictor.recipe.backbone, predictor.uses_history) == ("none", True)
    with pytest.raises(InputError, match="no labelled runs"):
        ablate_folder(tmp_path / "table", Experiment())


def test_the_judge_joins_with_one_option_on_new_tasks(simulated, tmp_path):
    options = "--recipe paper --protocol new-task --trials 1 --max-prefixes 40 --no-register --no-baselines"
    model = tiny_qwen(tmp_path / "qwen")
    short = ("--parameter", "judge.max_tokens=48")
    earlycall("sweep", simulated, "--judge", model, *short, *options.split(), "--out", tmp_path)
    written = json.loads((tmp_path / "comparison.json").read_text())
    assert list(written["rows"]) == [f"{name} untuned" for name in ("lightgbm", "logistic", "mlp", "judge")]
    assert {row["runs"] for row in written["rows"].values()} == {4 * 20}
    assert written["parameters"]["judge untuned"]["model"] == str(model)


def test_the_ablation_drops_each_family_in_turn(store, simulated, tmp_path):
    earlycall("ablate", simulated, "--hold-out", HELD, "--backbone", "logistic", "--out", tmp_path)
    experiments = [each.experiment_id for each in store.search_experiments()]
    (parent,) = store.search_runs(experiments, "run_name LIKE 'ablate%'")
    variants = children(store, parent.info.run_id)
    assert len(variants) == 4
    for family in ("behaviour", "text", "reference"):
        assert family in variants["all features"].data.params["families"]
        assert family not in variants[f"without {family}"].data.params["families"]
        assert f"| without {family} |" in (tmp_path / "comparison.md").read_text()
    assert len({run.data.metrics["steps_saved"] for run in variants.values()}) > 1
