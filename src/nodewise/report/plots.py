"""The plots. Each returns inline SVG, and takes the arguments after `axes`."""

from collections.abc import Sequence

from nodewise.diagnostics import DegreeBin, Diagnosis
from nodewise.evaluation.ablation import Ablation
from nodewise.evaluation.breakdown import Group
from nodewise.evaluation.comparison import Difference
from nodewise.evaluation.sweep import FAMILIES, Point, Sweep
from nodewise.evaluation.trial import CONTROL, FEATURES, GRAPH, Trial
from nodewise.report.formats import metric_name, percent, span
from nodewise.report.landmarks import LANDMARKS
from nodewise.report.svg import BLUE, GREEN, GREY, INK, ORANGE, Axes, plot
from nodewise.training import History

_FEATURE_AXIS, _LABEL_AXIS = "Feature smoothness λ_f", "Label smoothness λ_l"
_LEAST_SMOOTHNESS = 1e-4  # A logarithmic axis has no 0.
_UPRIGHT_CHARACTERS = 36
_NAME_LENGTH = 48


@plot("This graph beside well-known ones, by feature and label smoothness")
def plane(axes: Axes, found: Diagnosis) -> None:
    """A graph that has only one of the two figures is drawn as a line."""
    for each in LANDMARKS:
        point, side = (each.feature_smoothness, each.label_smoothness), 1 if each.name_on_right else -1
        axes.plot(*point, "o", color=GREY, markersize=4)
        place = {"xytext": (6 * side, 0), "ha": "left" if each.name_on_right else "right", "va": "center"}
        axes.annotate(each.name, point, textcoords="offset points", fontsize=8, color="#59636e", **place)
    x = None if found.feature_smoothness is None else max(found.feature_smoothness, _LEAST_SMOOTHNESS)
    y, mark = found.label_smoothness, {"color": ORANGE, "label": "this graph"}
    if x is not None and y is not None:
        axes.plot([x, x], found.label_smoothness_interval, color=ORANGE)
        axes.plot(x, y, "D", markersize=7, markerfacecolor="none", markeredgewidth=2, **mark)
    elif y is not None:
        axes.axhline(y, linestyle="--", **mark)
    else:
        axes.axvline(x, linestyle="--", **mark)
    _logarithmic(axes)
    axes.set(xlim=(min(0.005, (x or 1) / 2), 2.4), ylim=(-0.04, 1.04), xlabel=_FEATURE_AXIS, ylabel=_LABEL_AXIS)
    _legend(axes)


@plot("The number of nodes of each degree")
def degrees(axes: Axes, bins: Sequence[DegreeBin]) -> None:
    axes.bar(range(len(bins)), [each.nodes for each in bins], color=BLUE)
    _bin_axis(axes, bins, "Neighbours")
    axes.locator_params("y", integer=True, nbins=5)
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.set_ylabel("Nodes")


@plot("Each contender's score in the trial")
def trial_scores(axes: Axes, trial: Trial) -> None:
    colours = [BLUE if name == GRAPH else GREY for name in trial.scores]
    bars = axes.barh(list(trial.scores), list(trial.scores.values()), 0.6, color=colours)
    axes.bar_label(bars, fmt=percent, padding=3)
    axes.set(xlim=(0, 1.2), xticks=[0, 0.5, 1], xlabel=f"Held-out {metric_name(trial.metric)}")
    axes.xaxis.set_major_formatter("{x:.0%}")
    axes.yaxis.set_inverted(True)
    axes.grid(False, axis="y")
    axes.figure.set_figheight(1.9)


@plot("The graph model's gains, with 95% intervals")
def trial_gains(axes: Axes, trial: Trial) -> None:
    gains = [(f"over {FEATURES}", trial.gain), (f"over the {CONTROL}", trial.gain_over_control)]
    _differences(axes, gains, "The graph model's gain, in points")
    axes.figure.set_figheight(1.9)


@plot("Each change's difference from the recipe, with 95% intervals")
def ablation(axes: Axes, result: Ablation) -> None:
    differences = [(variant.name, variant.test_difference) for variant in result.variants]
    _differences(axes, differences, f"Difference in test {metric_name(result.base.metric)}, in points")
    axes.figure.set_figheight(0.7 + 0.42 * len(differences))


@plot("Each family's score against feature smoothness")
def broadcast(axes: Axes, sweep: Sweep) -> None:
    _families(axes, sweep.broadcast, sweep.metric, _FEATURE_AXIS)
    values = [point.smoothness or 0 for point in sweep.broadcast]
    if 0 < 30 * min(values) < max(values):
        _logarithmic(axes)


@plot("Each family's score against label smoothness")
def edge_dropping(axes: Axes, sweep: Sweep) -> None:
    _families(axes, sweep.edge_dropping, sweep.metric, _LABEL_AXIS)


@plot("The loss after each epoch")
def losses(axes: Axes, history: History) -> None:
    _curve(axes, history, "train_loss", GREY, "training")
    if history.epochs[0].valid_loss is not None:
        _curve(axes, history, "valid_loss", BLUE, "validation")
    _epoch_axis(axes, history, "Loss")


@plot("The validation score after each epoch")
def validation_scores(axes: Axes, history: History, metric: str | None) -> None:
    _curve(axes, history, "valid_score", BLUE, "validation")
    _epoch_axis(axes, history, f"Validation {metric_name(metric or 'score')}")
    _percent_axis(axes)


@plot("Held-out accuracy by degree, with 95% intervals")
def by_degree(axes: Axes, groups: Sequence[Group], measure: str) -> None:
    _accuracies(axes, groups, "Neighbours", measure)


@plot("Held-out accuracy by the number of labelled neighbours, with 95% intervals")
def by_labelled_neighbours(axes: Axes, groups: Sequence[Group], measure: str) -> None:
    _accuracies(axes, groups, "Neighbours with a training label", measure)


def _differences(axes: Axes, differences: Sequence[tuple[str, Difference]], label: str) -> None:
    """Each name goes above its interval, so that a long one takes no room from the plot."""
    axes.axvline(0, color=GREY, linewidth=1)
    for row, (name, each) in enumerate(differences):
        colour = {1: GREEN, 0: GREY, -1: ORANGE}[each.sign]
        if each.low is not None and each.high is not None:
            axes.plot([100 * each.low, 100 * each.high], [row, row], color=colour, linewidth=2)
        axes.plot(100 * each.mean, row, "o", color=colour)
        shown = name if len(name) <= _NAME_LENGTH else f"{name[: _NAME_LENGTH - 1]}…"
        backing = {"facecolor": "white", "edgecolor": "none", "pad": 1}
        where = axes.get_yaxis_transform()
        axes.text(0, row - 0.25, shown, transform=where, color=INK, fontsize=9, bbox=backing, in_layout=False)
    axes.set(yticks=[], ylim=(len(differences) - 0.6, -0.7), xlabel=label)
    axes.locator_params("x", nbins=6)
    axes.spines["left"].set_visible(False)


def _families(axes: Axes, points: Sequence[Point], metric: str, label: str) -> None:
    placed = [point for point in points if point.smoothness is not None]
    for name, colour, marker in zip(FAMILIES, (GREEN, ORANGE, BLUE), "^so", strict=True):
        scores = [point.scores[name] for point in placed]
        axes.plot([point.smoothness for point in placed], scores, color=colour, marker=marker, label=name)
    axes.set(xlabel=label, ylabel=f"Test {metric_name(metric)}")
    axes.locator_params("x", nbins=5)
    _percent_axis(axes)
    _legend(axes)


def _curve(axes: Axes, history: History, field: str, colour: str, label: str) -> None:
    points = ((epoch.number, getattr(epoch, field)) for epoch in history.epochs)
    numbers, values = zip(*(point for point in points if point[1] is not None), strict=True)
    axes.plot(numbers, values, color=colour, label=label, linewidth=1.3, marker="o" if len(values) == 1 else "")


def _epoch_axis(axes: Axes, history: History, label: str) -> None:
    if history.best_epoch:
        axes.axvline(history.best_epoch, color=ORANGE, linestyle=":", label=f"kept: {history.best_epoch:,}")
    axes.set(xlabel="Epoch", ylabel=label)
    axes.locator_params("x", integer=True, nbins=6, min_n_ticks=1)
    _legend(axes)


def _accuracies(axes: Axes, groups: Sequence[Group], label: str, measure: str) -> None:
    places, shares = range(len(groups)), [group.accuracy for group in groups]
    axes.vlines(places, [each.low for each in shares], [each.high for each in shares], color=BLUE, alpha=0.5, lw=2)
    axes.plot(places, [each.value for each in shares], "o", color=BLUE)
    axes.set(ylim=(-0.03, 1.03), ylabel=measure)
    _bin_axis(axes, groups, label)
    _percent_axis(axes)


def _bin_axis(axes: Axes, bins: Sequence[DegreeBin | Group], label: str) -> None:
    names = [span(each.low, each.high) for each in bins]
    crowded = len(names) * max(map(len, names)) > _UPRIGHT_CHARACTERS
    slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    axes.set_xticks(range(len(names)), names, **slant)
    axes.set(xlim=(-0.7, len(names) - 0.3), xlabel=label)
    axes.grid(False, axis="x")


def _percent_axis(axes: Axes) -> None:
    axes.locator_params("y", nbins=6, steps=[1, 2, 5, 10])
    axes.yaxis.set_major_formatter(lambda value, _: f"{round(100 * value, 4) + 0:g}%")


def _logarithmic(axes: Axes) -> None:
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()


def _legend(axes: Axes) -> None:
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0)
