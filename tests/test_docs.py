"""Runs the manual's examples as they are written, but with few epochs, candidates and runs, and with no clock."""

import json
import re
import shlex
from dataclasses import is_dataclass
from functools import wraps
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from planted import communities

import nodewise as nw
from nodewise import api, demo
from nodewise.evaluation import sweep, trial
from nodewise.io.downloads import DOWNLOADS
from nodewise.pipeline import resources
from nodewise.recipes import recipe_names

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
STATEMENT = re.compile(r"cat > (\S+) <<'END'\n(?s:(.*?))END\n|((?:.*\\\n)*.+)")
NOT_RUN = "source .venv/bin/activate", "make test", "torchrun ", "#"


def page(name):
    return (ROOT / name).read_text(encoding="utf-8")


def blocks(name, language):
    return [code for kind, code in BLOCK.findall(page(name)) if kind == language]


def quoted_lines(name, language):
    return {line for code in blocks(name, language) for line in code.splitlines()}


class Reader:
    """Follows a page from top to bottom. It keeps what each command printed, and the Python examples' names."""

    def __init__(self, cli, monkeypatch):
        self.cli, self.monkeypatch, self.printed, self.names = cli, monkeypatch, [], {}

    def follow(self, name, epochs):
        self.shorten(epochs)
        for language, code in BLOCK.findall(page(name)):
            if language == "python":
                exec(code, self.names)
            for file, content, line in STATEMENT.findall(code) if language == "sh" else ():
                if file:
                    Path(file).write_text(content)
                elif not line.startswith(NOT_RUN):
                    self.type(*shlex.split(line.replace("make demo", "nodewise demo"), comments=True))

    def type(self, program, *arguments):
        if program == "cd":
            return self.monkeypatch.chdir(*arguments)
        assert program == "nodewise"
        arguments = ["generated.npz" if each in DOWNLOADS else each for each in arguments]
        fewer = ["--runs", 2] if arguments[0] in ("evaluate", "ablate") else []
        self.printed.append((arguments[0], self.cli(*arguments, *fewer)))

    def shorten(self, epochs):
        configure, quick_recipe = api.configure, trial.quick_recipe

        @wraps(configure)
        def briefly(*arguments, **options):
            recipe = configure(*arguments, **options | {"time": None})
            return (recipe.set({"search.candidates": 4}) if recipe.searches else recipe).for_epochs(epochs)

        self.monkeypatch.setattr(api, "configure", briefly)
        for module in trial, sweep:
            self.monkeypatch.setattr(module, "quick_recipe", lambda name: quick_recipe(name).for_epochs(epochs))

    def outputs(self, command):
        return [captured.out for name, captured in self.printed if name == command]


@pytest.fixture
def reader(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with resources.using_threads(1):  # A search then starts no other process.
        yield Reader(cli, monkeypatch)


@pytest.fixture
def demo_files(tmp_path):
    return demo.write(tmp_path)


def assert_beats_the_baseline(output):
    lowest, baseline = re.search(r"Held-out .*interval ([\d.]+)%.*baseline scores ([\d.]+)%", output).groups()
    assert float(lowest) > float(baseline)


def test_the_readme(reader):
    reader.follow("README.md", epochs=10)
    assert "The graph helps." in reader.outputs("diagnose")[0]
    assert_beats_the_baseline(reader.outputs("fit")[0])
    assert {"predictions.csv", "report.html", "model"} <= {path.name for path in Path("result").iterdir()}
    assert reader.names["predictions"]["id"].tolist() == pd.read_csv("customers.csv")["customer_id"].tolist()


def test_the_guide(reader):
    guide = "docs/guide.md"
    reader.follow(guide, epochs=15)
    files = "".join(Path(name).read_text() for name in ("customers.csv", "payments.csv"))
    assert quoted_lines(guide, "csv") <= set(files.splitlines())
    assert quoted_lines(guide, "text") <= {line for _, each in reader.printed for line in each.err.splitlines()}
    assert "The graph helps." in page(Path("diagnosis.html").resolve())
    for output in reader.outputs("fit"):
        assert_beats_the_baseline(output)
    for section in "Where it is right and wrong", "Leaderboard", "How the data was read":
        assert f"| {section} |" in page(guide)
        assert f"<h2>{section}</h2>" in page(Path("result/report.html").resolve())
    assert reader.names["doubtful"]["confidence"].max() < reader.names["table"]["confidence"].median()
    new = pd.read_csv("new.csv")
    assert (new["id"].tolist(), new["prediction"][0], new["neighbours_student"][0]) == (["N1", "N2"], "student", 2)
    assert pd.read_csv("changed.csv").columns.tolist() == ["id", "before", "after"]
    assert pd.read_csv("refitted/predictions.csv")["prediction"].equals(reader.names["table"]["prediction"])


def test_the_papers_commands_on_a_generated_graph(reader):
    data = communities(90)
    masks = {f"{name}_masks": np.arange(90)[None] // 30 == part for part, name in enumerate(["train", "val", "test"])}
    edges = np.column_stack([data.graph.indices, data.graph.destinations])
    np.savez("generated.npz", node_features=abs(data.features), node_labels=data.labels, edges=edges, **masks)
    reader.follow("docs/papers.md", epochs=1)
    record = json.loads(reader.outputs("evaluate")[2])
    assert [key for key in record if f"`{key}`" not in page("docs/commands.md")] == []
    assert "model.normalized=false" in reader.outputs("ablate")[0]
    assert "flag.step=0.001" in reader.outputs("ablate")[1]
    assert json.loads(reader.outputs("diagnose")[0])["label_smoothness"] < 0.3
    assert {path.name for path in Path().glob("*.html")} == {"ablation.html", "sweeps.html"}


@pytest.mark.usefixtures("demo_files")
def test_the_python_examples(reader):
    reader.follow("docs/python.md", epochs=5)
    assert reader.names["new"]["id"].tolist() == ["C1"]
    assert reader.names["logits"].shape == (64, 4)
    reader.follow("docs/diagnosis.md", epochs=5)
    assert reader.names["figures"]["against_chance"] == "above"


def test_the_store_example(reader, demo_files):
    for source, target in zip(demo_files, ["nodes.parquet", "edges.parquet"], strict=True):
        pd.read_csv(source).to_parquet(target)
    reader.follow("docs/scale.md", epochs=1)
    assert len(pd.read_csv("result/predictions.csv")) == len(pd.read_parquet("nodes.parquet"))


@pytest.mark.parametrize("name", ["docs/recipes.md", "docs/auto.md"])
def test_the_recipe_files_load(name, tmp_path):
    (code,) = blocks(name, "toml")
    (tmp_path / "mine.toml").write_text(code)
    assert nw.Recipe.load(tmp_path / "mine.toml").model.kind in ("gat", "ensemble")


def test_every_recipe_and_setting_is_documented():
    tables = {name: table for name, table in vars(nw.Recipe()).items() if is_dataclass(table)}
    keys = [f"{name}.{key}" for name, table in tables.items() for key in vars(table)]
    assert [each for each in (*keys, *recipe_names()) if f"`{each}`" not in page("docs/recipes.md")] == []


def anchors(path):
    headings = re.findall(r"^#+ (.+)", BLOCK.sub("", page(path)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    for path in PAGES:
        for file, anchor in re.findall(r'(?:\]\(|src="|href=")(?!https?:)([^)#"]*)#?([^)"]*)', page(path)):
            target = path.parent / file if file else path
            assert target.exists(), f"{path.name} links to {file}"
            assert not anchor or anchor in anchors(target), f"{path.name} links to {file}#{anchor}"


def test_the_readme_lists_every_page():
    assert [path.name for path in ROOT.glob("docs/*.md") if f"](docs/{path.name}) |" not in page("README.md")] == []
