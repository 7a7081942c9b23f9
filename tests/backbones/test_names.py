import pytest

from earlycall.backbones import backbone_class, backbone_names
from earlycall.errors import InputError


def test_an_unknown_name_lists_the_choices():
    with pytest.raises(InputError, match="choose lightgbm, logistic, mlp, judge"):
        backbone_class("forest")


def test_another_package_adds_a_backbone_but_cannot_replace_one(tmp_path, monkeypatch):
    (tmp_path / "coin_backbone.py").write_text("class Coin:\n    reads_text = False\n")
    metadata = tmp_path / "coin_backbone-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: coin-backbone\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(
        "[earlycall.backbones]\ncoin = coin_backbone:Coin\nlogistic = coin_backbone:Coin\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert backbone_names() == ["lightgbm", "logistic", "mlp", "judge", "coin"]
    assert backbone_class("coin").__name__ == "Coin"
    assert backbone_class("logistic").__name__ == "LogisticBackbone"
