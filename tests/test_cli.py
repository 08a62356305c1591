import json
import re
import shlex
import signal
import subprocess
import sys
import time

import pandas as pd
import pytest
from planted import command, run_in_new_process, tables, write_tables

from nodewise.recipes import recipe_names


@pytest.fixture
def data(tmp_path):
    return [*write_tables(tmp_path, *tables(labelled=0.5)), "--split", "60/20/20"]


def test_help_and_recipes_import_no_torch():
    for arguments in ["--help"], ["fit", "--help"], ["recipes"]:
        done = subprocess.run(
            [sys.executable, "-X", "importtime", *command(*arguments)[1:]], capture_output=True, text=True
        )
        assert done.returncode == 0
        assert "torch" not in done.stderr


@pytest.mark.clocked
def test_the_demo_prints_a_command_that_does_the_same(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("nodewise.cli.commands._DEMO_SECONDS", 8)
    folder, scored = tmp_path / "a demo", r"Held-out accuracy: ([\d.]+)%"
    printed = cli("demo", "--out", folder).out
    assert float(re.search(scored, printed)[1]) > 75
    assert pd.read_csv(folder / "customers.csv")["segment"].isna().mean() > 0.5
    again = cli(*shlex.split(printed.splitlines()[-1])[1:], "--set", "search.candidates=1").out
    assert float(re.search(scored, again)[1]) > 75


def test_the_demo_never_replaces_a_users_file(cli, tmp_path):
    (tmp_path / "customers.csv").write_text("mine")
    assert "would be lost" in cli("demo", "--out", tmp_path, status=2).err
    assert (tmp_path / "customers.csv").read_text() == "mine"


def test_the_written_recipe_trains_the_same_model(cli, data, tmp_path):
    cli(
        "fit", *data, "--recipe", "gat", "--set", "dropout.edge=.2", "--epochs", 4, "--seed", 3, "--out", tmp_path / "a"
    )
    assert {path.name for path in (tmp_path / "a").iterdir()} == {
        "predictions.csv",
        "report.html",
        "recipe.toml",
        "model",
    }
    cli("fit", *data, "--recipe", tmp_path / "a/recipe.toml", "--out", tmp_path / "b")
    for name in "a", "b":
        cli("predict", tmp_path / name, "--out", tmp_path / "again.csv")
    assert (
        len({(tmp_path / name).read_bytes() for name in ("a/predictions.csv", "b/predictions.csv", "again.csv")}) == 1
    )


def test_evaluate_prints_one_json_object(data):
    result = json.loads(run_in_new_process("evaluate", *data, "--runs", 2, "--epochs", 2, "--json").stdout)
    keys = "metric test_mean test_std valid_mean runs parameters recipe device backend precision versions data_hash"
    assert result.keys() == set(keys.split())
    assert result["runs"][1].keys() >= {"seed", "split", "valid", "test", "seconds"}
    assert result["test_mean"] == pytest.approx(sum(run["test"] for run in result["runs"]) / 2)


def test_diagnose_and_ablate_print_json_and_write_reports(cli, data, tmp_path):
    found = json.loads(cli("diagnose", *data, "--json", "--out", tmp_path / "d.html").out)
    assert (found["nodes"], found["labelled"]) == (240, 72)
    options = "--vary", "loss.kind=logistic,savage", "--runs", 2, "--epochs", 2
    ablation = json.loads(cli("ablate", *data, *options, "--json", "--out", tmp_path / "a.html").out)
    assert [variant["value"] for variant in ablation["variants"]] == ["logistic", "savage"]
    assert all("<svg" in (tmp_path / name).read_text(encoding="utf-8") for name in ("a.html", "d.html"))


def test_recipes_lists_and_prints(cli):
    listing = cli("recipes").out
    assert all(name in listing for name in recipe_names())
    assert "82.60" in listing
    assert "heads = 4" in cli("recipes", "gat").out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--recipe", "gnc"], "Did you mean gcn"),
        (["--set", "model.depth=3"], "no setting 'model.depth'"),
        (["--set", "loge"], "KEY=VALUE"),
        (["--metric", "f2"], "one of auto, accuracy"),
        (["--device", "cuda:99"], "--device cpu"),
        (["--epochs", 0], "at least 1"),
        (["--threads", 0], "at least 1"),
        (["--label", "kin"], "kind"),
        (["--set", "loss.kind=loge"], "no effect on model.kind = auto"),
        (["--recipe", "gcn", "--set", "training.learning_rate=1e30", "--set", "model.norm=none"], "NaN"),
    ],
)
def test_bad_input_exits_with_2_and_writes_nothing(cli, data, tmp_path, options, message):
    assert message in cli("fit", *data, *options, "--out", tmp_path / "out", status=2).err
    assert not (tmp_path / "out").exists()


def test_outputs_never_replace_inputs(cli, data, tmp_path):
    assert "didn't write" in cli("fit", *data, "--out", tmp_path, status=2).err
    assert "overwrite an input" in cli("diagnose", *data, "--out", data[0], status=2).err
    assert "overwrite an input" in cli("predict", tmp_path, "--nodes", data[0], "--out", data[0], status=2).err
    assert "would be lost" in cli("predict", tmp_path, "--out", data[0], status=2).err
    assert "must end in .csv" in cli("predict", tmp_path, "--out", tmp_path / "new.xlsx", status=2).err
    assert "must end in .html" in cli("ablate", *data, "--out", tmp_path / "mine.toml", status=2).err
    assert "didn't write" in cli("fit", *data, "--out", tmp_path / "nope" / "..", status=2).err
    assert "no saved model" in cli("predict", tmp_path, "--out", tmp_path / "new.csv", status=2).err


def test_a_killed_fit_leaves_the_earlier_result_and_resumes(cli, data, tmp_path):
    out = tmp_path / "out"
    cli("fit", *data, "--recipe", "gcn", "--epochs", 2, "--out", out)
    before = (out / "predictions.csv").read_bytes(), (out / "model/model.safetensors").read_bytes()
    long_fit = "fit", *data, "--recipe", "gcn", "--epochs", 10**6, "--time", 14, "--out", out
    with subprocess.Popen(command(*long_fit), stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not list(out.glob(".*/*.safetensors")):
            time.sleep(0.05)
        process.send_signal(signal.SIGKILL)
    assert before == ((out / "predictions.csv").read_bytes(), (out / "model/model.safetensors").read_bytes())
    cli(*long_fit, "--device", "typo", status=2)
    assert "Resuming from the checkpoint" in cli(*long_fit).err
    assert not list(out.glob(".*"))
