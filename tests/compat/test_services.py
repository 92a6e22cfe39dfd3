"""The dashboards that need a package of their own, against stand-ins for those packages."""

import sys
from importlib.machinery import ModuleSpec
from unittest.mock import MagicMock

import pytest
import torch

from tests.compat.toys import Slope, fit, rows


class Showing(Slope):
    def eval_log(self, batch, outputs, logger, steps):
        logger.eval_audios(steps, {"tone": torch.zeros(1, 100)}, 16000)
        logger.eval_figures(steps, {"plot": "a figure"})


@pytest.mark.parametrize(
    ("name", "scalar", "last"),
    [
        ("wandb", "'EvalStats/avg_loss': -4.0", "finish"),
        ("mlflow", "'EvalStats/avg_loss', -4.0, step=1", "set_terminated"),
        ("aim", "track(-4.0, 'EvalStats/avg_loss', 1, context={'subset': 'eval'})", "close"),
        ("clearml", "'EvalStats/avg_loss', -4.0, iteration=1", "close"),
    ],
)
def test_a_service_gets_scalars_and_media_and_is_closed(tmp_path, monkeypatch, name, scalar, last):
    package = MagicMock(__spec__=ModuleSpec(name, None), run=None)
    monkeypatch.setitem(sys.modules, name, package)
    fit(Showing(), tmp_path, rows(2), dashboard_logger=name, keywords={"dashboard_logger": None})
    calls = "\n".join(map(str, package.mock_calls))
    assert [each for each in (scalar, "EvalAudios/tone", "a figure") if each not in calls] == []
    assert package.mock_calls[-1][0].endswith(last)
