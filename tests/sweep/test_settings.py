import sys

import pytest
from pydantic import SecretStr

from earlycall.errors import EarlycallError, InputError, MissingExtraError
from earlycall.experiments.sweep.comparison import MethodComparison
from earlycall.experiments.sweep.settings import Sweep, parameters_by_backbone
from earlycall.experiments.sweep.storage import open_storage, storage_url
from earlycall.stopping.settings import Recipe


def test_without_torch_the_mlp_is_skipped_unless_it_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    notes = []
    assert Sweep().settled(notes.append).backbones == ("lightgbm", "logistic")
    assert "MLP is left out" in notes[0]
    for sweep, extra in ((Sweep(backbones=("MLP",)), "mlp"), (Sweep(judge=True), "judge")):
        with pytest.raises(MissingExtraError, match=f"'{extra}' extra"):
            sweep.settled(notes.append)


def test_the_judge_puts_every_backbone_on_one_sample_and_keeps_what_was_given(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    sweep = Sweep(judge=True, recipe=Recipe(stride=1)).settled(print)
    assert sweep.backbones == ("lightgbm", "logistic", "mlp", "judge")
    assert {(r.folds, r.stride, r.max_prefixes) for r in map(sweep.untuned, sweep.backbones)} == {(1, 1, 1000)}
    assert (sweep.budget("judge"), sweep.budget("mlp")) == (1, sweep.trials)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"backbones": ["forest"]}, "no backbone called 'forest'"),
        ({"parameters": {"judge": {"model": "x"}}}, "given for judge"),
        ({"parameters": {"logistic": {"depth": 1}}}, "depth"),
    ],
)
def test_a_mistake_fails_before_any_work(settings, cause):
    with pytest.raises(InputError, match=cause):
        Sweep(**settings).settled(print)


def test_names_that_cannot_work_are_refused():
    with pytest.raises(InputError, match=r"lightgbm\.C"):
        parameters_by_backbone({"C": 1})
    with pytest.raises(InputError, match="--name"):
        Sweep().model_name("runs@home")


@pytest.mark.parametrize(
    "url", ["hunter2", "postgresql://me:x@hunter2@127.0.0.1/db", "unknown://me:hunter2@127.0.0.1/db"]
)
def test_a_bad_storage_url_is_refused_without_its_password(url):
    with pytest.raises(EarlycallError) as refusal:
        open_storage(storage_url(SecretStr(url)), 1)
    assert "hunter2" not in str(refusal.value)


def test_names_stay_text_in_markdown():
    text = MethodComparison("t", "<img src=x>, [a](b)\n# c", 0.95, {}, rows={"a|*b*": {"coverage": 0.5}}).markdown()
    assert r"| a\|\*b\* | 50.0% |" in text
    assert r"\<img src=x\>, \[a\](b) \# c" in text
