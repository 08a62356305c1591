"""The reports: their figures against independent references, and their pages in a browser."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
import sklearn.metrics
from bs4 import BeautifulSoup
from planted import SMALL, communities, dataset, random_graph, tables, with_scrambled_test_labels
from scipy.stats import binomtest

import nodewise as nw
from nodewise.dataset import Split
from nodewise.evaluation.breakdown import ClassScore
from nodewise.evaluation.comparison import Difference
from nodewise.evaluation.sweep import FAMILIES, Point, Sweep
from nodewise.evaluation.trial import CONTROL, FEATURES, GRAPH, TOPOLOGY, Trial
from nodewise.report.landmarks import LANDMARKS

HOSTILE = (
    "<script>document.title = 'ran'</script>",
    '"><img src="x.png" onerror="document.title = \'ran\'">',
    "=1+1",
    r"$\frac{a$ & {{ 7 * 7 }}",
    "機械学習とグラフ، الشبكات",
    "long" * 60,
)
QUICK = {"epochs": 4, "settings": SMALL}


def read(path):
    return BeautifulSoup(path.read_text(encoding="utf-8"), "html.parser")


def shown(result):
    return BeautifulSoup(result._repr_html_(), "html.parser")


def rows_under(page, heading):
    table = page.find(["h2", "h3"], string=heading).find_next("tbody")
    return [[cell.get_text(" ", strip=True) for cell in row(["th", "td"])] for row in table("tr")]


def multilabel():
    data = communities()
    return dataset(data.graph, data.features, (data.features[:, :4] > 0.3).astype(np.int8))


def held_out_predictions(model, data):
    test = data.splits[0].test
    known = data.labels_of(data.splits[0].train)
    return test, model.predictor.probabilities(data.graph, data.features, known, test)


@pytest.fixture(scope="module")
def hostile():
    return replace(communities(classes=6, signal=1.5), classes=HOSTILE, notes=(HOSTILE[0],))


@pytest.fixture(scope="module")
def findings(hostile):
    """The experiments' records are made up, since running them is slow and is tested elsewhere."""
    scores = dict(zip((FEATURES, TOPOLOGY, GRAPH, CONTROL), (0.61, 0.72, 0.83, 0.6), strict=True))
    trial = Trial("accuracy", scores, Difference(0.22, 0.15, 0.29), Difference(0.23, 0.14, 0.3), 150, 5)
    broadcast = tuple(Point(4**step, 0.3 / 5**step, dict.fromkeys(FAMILIES, 0.9 - step / 9)) for step in range(4))
    dropping = Point(0, 0.2, dict.fromkeys(FAMILIES, 0.5)), Point(1, None, dict.fromkeys(FAMILIES, 0.4))
    return replace(nw.diagnose(hostile), trial=trial, sweep=Sweep("accuracy", broadcast, dropping))


@pytest.fixture(scope="module")
def pages(tmp_path_factory, hostile, findings):
    folder = tmp_path_factory.mktemp("reports")
    findings.save(folder / "findings.html")
    nw.fit(hostile, "gcn", **QUICK).save(folder / "hostile")
    nw.fit(communities(3000, 300), "label-propagation").save(folder / "many")
    nw.fit(multilabel(), "mlp", **QUICK).save(folder / "multilabel")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NODEWISE_CACHE", str(folder))
        result = nw.ablate(hostile, "mlp", vary={"model.width": [1]}, runs=2, **QUICK)
    renamed = tuple(replace(result.variants[0], value=text) for text in HOSTILE)
    replace(result, variants=renamed).save(folder / "ablation.html")
    models = {name: folder / name / "report.html" for name in ("hostile", "many", "multilabel")}
    return models | {name: folder / f"{name}.html" for name in ("findings", "ablation")}


def test_class_scores_and_confusion_match_scikit_learn():
    data = communities()
    model = nw.fit(data, "gcn", **QUICK)
    test, probabilities = held_out_predictions(model, data)
    truth, predicted = data.labels[test], probabilities.argmax(1)
    expected = sklearn.metrics.precision_recall_fscore_support(truth, predicted)
    for each, *reference in zip(model.breakdown.classes, *expected, strict=True):
        assert [each.precision.value, each.recall.value, each.f1.value, each.held_out] == pytest.approx(reference)
        wilson = binomtest(each.right, each.held_out).proportion_ci(method="wilson")
        assert (each.recall.low, each.recall.high) == pytest.approx(wilson, abs=1e-6)
    matrix = [[int(cell or 0) for cell in row[1:]] for row in rows_under(shown(model), "Confusion matrix")]
    assert matrix == sklearn.metrics.confusion_matrix(truth, predicted).tolist()


def test_the_f1_interval_covers_the_true_value():
    draws = np.random.default_rng(0).multinomial(100, [0.12, 0.05, 0.03, 0.8], 2000).tolist()
    intervals = [ClassScore("a", right + missed, right + extra, right).f1 for right, missed, extra, _ in draws]
    assert 0.93 < np.mean([each.low <= 0.24 / 0.32 <= each.high for each in intervals]) < 0.98


@pytest.mark.parametrize("data", [communities(directed=True), multilabel()], ids=["directed", "multilabel"])
def test_accuracy_by_neighbours_matches_a_plain_count(data):
    model = nw.fit(data, "gcn", **QUICK)
    test, probabilities = held_out_predictions(model, data)
    if data.multilabel:
        pairs = zip(data.labels[test], probabilities > 0.5, strict=True)
        credit = np.array([sklearn.metrics.jaccard_score(*pair, zero_division=1) for pair in pairs])
    else:
        credit = probabilities.argmax(1) == data.labels[test]
    graph, found = nx.Graph(data.graph.to_scipy()), model.breakdown
    for groups, counted in (found.by_degree, set(graph)), (found.by_labelled_neighbours, set(data.splits[0].train)):
        counts = np.array([len(counted.intersection(graph[node])) for node in test])
        assert sum(group.nodes for group in groups) == len(test)
        for group in groups:
            inside = (group.low <= counts) & (counts <= group.high)
            assert (group.nodes, group.accuracy.value) == pytest.approx((inside.sum(), credit[inside].mean()))


def test_each_class_has_its_recall_and_one_of_nine_held_out_nodes_has_a_note():
    labels = np.repeat([0, 1, 2], [720, 144, 36])
    blocks = nx.stochastic_block_model([720, 144, 36], 0.002 + np.diag([0.01, 0.05, 0.2]), seed=0)
    data = dataset(nw.Graph.from_edges(*np.array(blocks.edges).T, 900), np.zeros((900, 1)), labels)
    part = np.arange(900) % 4
    data = replace(data, splits=(Split(*map(np.flatnonzero, (part < 2, part == 2, part == 3))),))
    model = nw.fit(data, "label-propagation")
    page = shown(model)
    rows = rows_under(page, "Each class's scores")
    assert [row[1] for row in rows] == ["180", "36", "9 few nodes"]
    for row, each in zip(rows, model.breakdown.classes, strict=True):
        assert row[3] == f"{each.recall.value:.1%} {100 * each.recall.low:.0f}–{each.recall.high:.0%}"
    smallest = model.breakdown.classes[2].recall
    assert smallest.value > 0
    assert smallest.high - smallest.low > 0.29
    assert "scores are rough" in page.text
    assert "Learning curves" not in page.text


def test_a_loaded_model_gives_the_same_report(tmp_path):
    nodes, edges = tables()
    data = nw.load(nodes, edges=edges, label="kind")
    model = nw.fit(data, "gcn", **QUICK)
    model.save(tmp_path / "first")
    loaded = nw.Model.load(tmp_path / "first")
    loaded.save(tmp_path / "second")
    assert loaded.breakdown == model.breakdown
    assert (tmp_path / "first/report.html").read_bytes() == (tmp_path / "second/report.html").read_bytes()
    page = read(tmp_path / "first/report.html")
    assert f"{model.score.value:.1%} accuracy" in page.h1.text
    assert f"scores {model.score.baseline:.1%}" in page.find(class_="answer").text
    assert sum(int(row[1]) for row in rows_under(page, "Each class's scores")) == len(nodes)
    assert data.notes
    assert all(note in page.text for note in (*data.notes, model.recipe.to_toml(), "first fit that was scored"))


def test_the_diagnosis_in_a_models_report_reads_no_test_label():
    data = communities()
    pages = [str(shown(nw.fit(each, "label-propagation"))) for each in (data, with_scrambled_test_labels(data))]
    (scores, graph), (other_scores, other_graph) = (page.split("<h2>The graph</h2>") for page in pages)
    assert scores != other_scores
    assert graph == other_graph


def test_too_few_labels_give_an_unscored_report():
    nodes, edges = tables(labelled=0.025)
    page = shown(nw.fit(nw.load(nodes, edges=edges, label="kind"), "mlp", **QUICK))
    assert "unscored" in page.h1.text
    assert "Learning curves" in page.text
    assert "Confusion" not in page.text


@pytest.mark.parametrize("edges", [0, 200])
@pytest.mark.parametrize("encoding", [{}, {"degrees": {}}], ids=["features", "no features"])
def test_missing_figures_are_explained(edges, encoding):
    data = replace(dataset(random_graph(60, edges), np.ones((60, 2)), np.arange(60) % 2), encoding=encoding)
    found = nw.diagnose(data)
    for text in str(found), shown(found).text:
        assert all(sentence in text for sentence in (found.summary, *found.notes))
        assert "None" not in text
        assert "nan" not in text


def test_findings_end_with_the_answer_in_text_and_start_with_it_in_the_report(findings, pages):
    text, page = str(findings), read(pages["findings"])
    assert text.endswith(f"{findings.summary}\n\n{findings.trial.summary}")
    assert findings.trial.summary.startswith(page.h1.text)
    points = *findings.sweep.broadcast, *findings.sweep.edge_dropping
    figures = f"{findings.label_smoothness:.4f}", str(findings.trial.gain), findings.sweep.caution
    for figure in (*figures, *(f"{point.scores['GNN']:.1%}" for point in points)):
        assert figure in text
        assert figure in page.text
    assert len(page("svg")) == 6


def test_a_recipe_compared_with_itself_shows_no_gain(tmp_path):
    result = nw.ablate(communities(), "mlp", vary={"loss.kind": ["loge"]}, runs=2, **QUICK)
    result.save(str(tmp_path / "new" / "ablation.html"))
    page = read(tmp_path / "new" / "ablation.html")
    assert page.h1.text == "No change made a clear difference."
    assert rows_under(page, "Each change against the recipe")[1][2] == "+0.00 (+0.00 to +0.00)"
    assert str(result).endswith(result.method)
    assert result.to_dict()["variants"][0]["verdict"] == "no clear difference"
    with pytest.raises(nw.InputError, match="is a folder"):
        result.save(tmp_path)


def test_an_ablation_names_the_changes_that_matter():
    result = nw.ablate(communities(), "label-propagation", vary={"propagation.steps": [1, 2]}, runs=2)
    differences = Difference(-0.1, -0.15, -0.05), Difference(0.1, -0.05, 0.25)
    variants = tuple(replace(each, test_difference=gap) for each, gap in zip(result.variants, differences, strict=True))
    answer = shown(replace(result, variants=variants)).find(class_="answer").text
    assert "1 of 2 changes" in answer
    assert "worse with propagation.steps=1." in answer
    assert "better" not in answer


def test_matplotlib_settings_neither_apply_nor_change(tmp_path):
    script = """
import sys, matplotlib, nodewise as nw, planted
found = nw.diagnose(planted.communities())
assert "jinja2" not in sys.modules
matplotlib.rcParams.update({"axes.facecolor": "black", "text.usetex": True, "svg.fonttype": "path"})
before = matplotlib.rcParams.copy()
found.save(sys.argv[1])
assert dict.__eq__(before, matplotlib.rcParams) and "matplotlib.pyplot" not in sys.modules
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", script, tmp_path / "styled.html"], check=True, env=environment)
    nw.diagnose(communities()).save(tmp_path / "plain.html")
    assert (tmp_path / "styled.html").read_bytes() == (tmp_path / "plain.html").read_bytes()


@pytest.mark.parametrize("landmark", LANDMARKS, ids=lambda each: each.name)
def test_the_well_known_graphs_are_where_the_plot_puts_them(data_dir, landmark):
    name = "_".join(word.strip("()") for word in landmark.name.lower().split())
    found = nw.diagnose(nw.load(data_dir / "npz" / f"{name}.npz"), labels="all")
    assert (found.feature_smoothness, found.label_smoothness) == pytest.approx(landmark[1:3], rel=5e-4)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    from selenium import webdriver

    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (program and driver):
        pytest.skip("chromium and chromedriver are not both on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    flags = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-background-networking", "disable-sync"]
    flags += ["disable-component-update", "host-resolver-rules=MAP * ~NOTFOUND"]
    flags += [f"user-data-dir={tmp_path_factory.mktemp('profile')}"]
    for flag in flags + ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    options.add_experimental_option("prefs", {"session": {"restore_on_startup": 4, "startup_urls": ["about:blank"]}})
    with pytest.MonkeyPatch.context() as patch:
        # Given a driver's path, Selenium doesn't start its manager, which downloads drivers and sends statistics.
        patch.setenv("SE_OFFLINE", "true")
        patch.setenv("SE_AVOID_STATS", "true")
        with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chromium:
            yield chromium


def visit(browser, path, width):
    """Open a file, and return the addresses that were requested."""
    size = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
    browser.get_log("performance")
    browser.get(path.as_uri())
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    return [each["params"]["request"]["url"] for each in events if each["method"] == "Network.requestWillBeSent"]


@pytest.mark.parametrize("name", ["findings", "hostile", "many", "multilabel", "ablation"])
@pytest.mark.parametrize("width", [390, 1280])
def test_a_page_stands_alone_and_fits_the_screen(browser, pages, name, width):
    assert visit(browser, pages[name], width) == [pages[name].as_uri()]
    assert browser.get_log("browser") == []
    browser.execute_script("document.querySelectorAll('details').forEach(each => each.open = true)")
    too_wide = "return [...document.querySelectorAll('html, .scroll')].filter(e => e.scrollWidth > e.clientWidth)"
    assert browser.execute_script(too_wide + ".map(e => e.textContent.slice(0, 80))") == []
    assert browser.execute_script("return document.querySelectorAll('script, img, link, [onerror]').length") == 0
    assert browser.title.startswith("nodewise")
    if name in ("findings", "hostile"):
        assert all(text in browser.execute_script("return document.body.innerText") for text in HOSTILE)
    if name == "ablation":
        drawn = browser.execute_script("return document.querySelector('svg').textContent")
        assert all(text[:20] in drawn for text in (HOSTILE[0], HOSTILE[3], HOSTILE[4]))


def test_a_notebook_display_is_inert_and_leaves_the_notebook_alone(browser, findings, tmp_path):
    host = '<!DOCTYPE html><meta charset="utf-8"><div id="host"><h1>a</h1><p class="hint">b</p><table><tr><td>c</table>'
    styles = """return [...document.querySelectorAll('body, #host *')].map(getComputedStyle).map(
        style => [...style].filter(key => !/size$|^height|^width|origin/.test(key))
            .map(key => style.getPropertyValue(key)))"""
    seen = []
    for cell in "", findings._repr_html_():
        (tmp_path / "notebook.html").write_text(f"{host}</div>{cell}", encoding="utf-8")
        assert len(visit(browser, tmp_path / "notebook.html", 1280)) == 1
        seen.append(browser.execute_script(styles))
    assert browser.title == ""
    assert seen[0] == seen[1]
