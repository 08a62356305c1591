"""The tables that the terminal and the report share, as rows of text. The first row is the header."""

from typing import TypeAlias

from nodewise.diagnostics import Diagnosis
from nodewise.evaluation.breakdown import Group
from nodewise.evaluation.sweep import FAMILIES, Point, Sweep
from nodewise.evaluation.trial import CONTROL, FEATURES, Trial
from nodewise.report.formats import MISSING, metric_name, number, percent, span

Table: TypeAlias = list[tuple[str, ...]]

STANDINGS = {"above": "above chance", "chance": "could be chance", "below": "below chance", None: MISSING}


def size(found: Diagnosis, labels_read: str) -> str:
    labels = {"train": "training labels", "all": "labelled nodes", "known": "known labels"}[labels_read]
    classes = "classes (multi-label)" if found.multilabel else "classes"
    return (
        f"{found.nodes:,} nodes, {found.edges:,} edges, {found.classes:,} {classes}. "
        f"The diagnosis reads the {found.labelled:,} {labels}."
    )


def figures(found: Diagnosis) -> Table:
    interval, estimate = found.label_smoothness_interval, found.label_smoothness_estimate
    spread = f" ({interval[0]:.4f} to {interval[1]:.4f})" if interval else ""
    standing = f" ({STANDINGS[found.against_chance]})" if found.against_chance else ""
    degrees = ", ".join(f"{name} {round(value, 1):,.10g}" for name, value in found.degrees.items())
    noise = ", ".join(f"{name} {number(value)}" for name, value in found.aggregator_noise.items())
    return [
        ("Figure", "Value"),
        ("Feature smoothness λ_f", number(found.feature_smoothness)),
        ("Information gain, in bits", number(found.information_gain)),
        ("Label smoothness λ_l", number(found.label_smoothness, ".4f") + spread),
        *([] if estimate is None else [("λ_l by label propagation", f"{estimate:.4f}")]),
        ("Edges with both ends labelled", f"{found.labelled_pairs:,}"),
        ("Adjusted homophily", number(found.adjusted_homophily, ".4f") + standing),
        ("Degree", degrees),
        ("Components", f"{found.components:,} (nodes in the largest: {found.largest_component:,})"),
        ("Isolated nodes", f"{found.isolated:,}"),
        ("Nodes that no label reaches", percent(found.unreached_share)),
        ("Noise left by aggregators", noise),
    ]


def groups(held_out: tuple[Group, ...], kind: str, measure: str) -> Table:
    rows = [
        (
            span(each.low, each.high),
            f"{each.nodes:,}",
            "{value:.1%} ({low:.0%} to {high:.0%})".format(**vars(each.accuracy)),
        )
        for each in held_out
    ]
    return [(kind, "Held out", measure), *rows]


def trial(result: Trial) -> Table:
    gains = {FEATURES: result.gain, CONTROL: result.gain_over_control}
    rows = [(name, percent(score), str(gains.get(name, ""))) for name, score in result.scores.items()]
    return [("Trial", metric_name(result.metric), "The graph model's gain, in points"), *rows]


def broadcast(sweep: Sweep) -> Table:
    return _sweep(sweep.broadcast, "Broadcasts", ".0f", "λ_f")


def edge_dropping(sweep: Sweep) -> Table:
    return _sweep(sweep.edge_dropping, "Edges dropped", ".0%", "λ_l")


def _sweep(points: tuple[Point, ...], amount: str, style: str, symbol: str) -> Table:
    rows = [
        (format(point.amount, style), number(point.smoothness), *(percent(point.scores[name]) for name in FAMILIES))
        for point in points
    ]
    return [(amount, symbol, *FAMILIES), *rows]
