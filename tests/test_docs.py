import re
from dataclasses import is_dataclass
from pathlib import Path

import nodewise as nw
from nodewise import demo
from nodewise.recipes import recipe_names

ROOT = Path(__file__).parent.parent


def page(name):
    return (ROOT / name).read_text(encoding="utf-8")


def test_the_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    demo.write(Path("nodewise-demo"))
    names = {}
    for code in re.findall(r"```python\n(.*?)```", page("docs/python.md"), re.DOTALL):
        exec(code, names)
    assert names["new"]["id"].tolist() == ["C1"]
    assert names["logits"].shape == (64, 4)


def test_every_recipe_and_setting_is_documented():
    tables = {name: table for name, table in vars(nw.Recipe()).items() if is_dataclass(table)}
    keys = [f"{name}.{key}" for name, table in tables.items() for key in vars(table)]
    assert [each for each in (*keys, *recipe_names()) if f"`{each}`" not in page("docs/recipes.md")] == []


def test_links_lead_somewhere():
    for path in ROOT / "README.md", *ROOT.glob("docs/*.md"):
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page(path)):
            assert (path.parent / target).exists(), f"{path.name} links to {target}"
