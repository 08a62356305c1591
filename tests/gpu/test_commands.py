"""The commands and saved models, with `--device cuda`."""

import json

import numpy as np
import pytest
import torch
from simulated_gpu import HostReads

for library in "duckdb", "lightgbm", "optuna", "typer":  # A GPU machine may have the engine's libraries alone.
    pytest.importorskip(library)

import pandas as pd  # noqa: E402
from planted import SMALL, communities, probabilities, tables, write_tables  # noqa: E402

import nodewise as nw  # noqa: E402
from nodewise.evaluation import trial  # noqa: E402
from nodewise.pipeline import resources  # noqa: E402

stock_only = pytest.mark.parametrize("gpu", ["torch"], indirect=True)


@pytest.fixture(autouse=True)
def _cuda_is_the_gpu(gpu, monkeypatch):
    monkeypatch.setattr(
        resources, "resolve_device", lambda name: torch.device("cpu") if name in ("auto", "cpu") else gpu
    )


@stock_only
@pytest.mark.parametrize(("trained_on", "used_on"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_model_from_either_device_predicts_on_the_other(cli, tmp_path, trained_on, used_on):
    data = write_tables(tmp_path, *tables(labelled=0.6))
    cli("fit", *data, "--recipe", "gat", "--epochs", 2, "--device", trained_on, "--out", tmp_path / "result")
    with HostReads() as watcher:
        cli("predict", tmp_path / "result", "--device", used_on, "--out", tmp_path / "again.csv")
    assert bool(watcher.seen) == (used_on == "cuda")
    first, again = (probabilities(pd.read_csv(tmp_path / name)) for name in ("result/predictions.csv", "again.csv"))
    np.testing.assert_allclose(again, first, atol=1e-4)


def test_the_record_names_the_back_end(cli, tmp_path, gpu, request):
    arguments = "evaluate", *write_tables(tmp_path, *tables()), "--runs", 1, "--epochs", 4, "--json", "--device", "cuda"
    network, trees = (json.loads(cli(*arguments, "--recipe", name).out) for name in ("gcn", "trees"))
    assert (network["device"], network["backend"]) == (gpu.type, request.node.callspec.params["gpu"])
    assert (trees["device"], trees["backend"]) == ("cpu", "numba")


@stock_only
def test_auto_ablate_and_the_trial(gpu, monkeypatch):
    data, quick = communities(signal=2), trial.quick_recipe
    monkeypatch.setattr(trial, "quick_recipe", lambda name: quick(name).for_epochs(1))
    assert nw.fit(data, epochs=2, settings={"search.candidates": 6}, device="cuda").device == str(gpu)
    ablation = nw.ablate(data, vary={"loss.kind": ["savage"]}, runs=2, epochs=1, settings=SMALL, device="cuda")
    assert ablation.base.backend == "torch"
    with HostReads() as watcher:
        assert nw.diagnose(data, trial=True, device="cuda").verdict
    assert watcher.seen


@stock_only
def test_a_stopped_fit_resumes_with_the_users_own_module(tmp_path, monkeypatch):
    class Own(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nw.nn.GCNConv(8, 3)

        def forward(self, graph, x):
            return self.layer(graph, x)

    def stop(_, epoch):
        seen.append(epoch.number)
        if seen == [1, 2]:
            raise KeyboardInterrupt

    monkeypatch.setattr("nodewise.training.state._CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr("nodewise.training.state._CHECKPOINT_SHARE", 1e9)
    data, seen, options = communities(), [], {"module": Own(), "epochs": 4, "device": "cuda"}
    with pytest.raises(KeyboardInterrupt):
        nw.fit(data, progress=stop, checkpoints=tmp_path, **options)
    resumed = nw.fit(data, progress=stop, checkpoints=tmp_path, **options)
    assert seen[:4] == [1, 2, 3, 4]
    np.testing.assert_allclose(
        *(probabilities(each.predict()) for each in (resumed, nw.fit(data, **options))), atol=1e-4
    )
