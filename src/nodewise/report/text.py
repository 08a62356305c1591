"""A diagnosis as the terminal shows it."""

from nodewise.diagnostics import Diagnosis
from nodewise.evaluation.sweep import Sweep
from nodewise.evaluation.trial import Trial
from nodewise.report import tables
from nodewise.report.formats import metric_name, percent

_CLASSES = 12


def findings_text(found: Diagnosis, labels_read: str, trial: Trial | None, sweep: Sweep | None) -> str:
    """The answer comes last, where a terminal leaves it in view. Sentences are left for the terminal to wrap."""
    blocks = [tables.size(found, labels_read), _aligned(tables.figures(found)[1:]), _classes(found)]
    if trial:
        blocks.append(_aligned(tables.trial(trial)))
    if sweep:
        blocks += [_aligned(table) for table in (tables.broadcast(sweep), tables.edge_dropping(sweep)) if table[1:]]
        blocks.append(f"The sweeps' scores are test {metric_name(sweep.metric)}. {sweep.caution}")
    blocks += ["\n".join(f"Note: {note}" for note in found.notes), found.summary, trial.summary if trial else ""]
    return "\n\n".join(filter(None, blocks))


def _classes(found: Diagnosis) -> str:
    if not found.labelled_pairs:
        return ""
    largest = sorted(found.class_homophily, key=lambda each: -each.labelled)[:_CLASSES]
    # Names go last, since those in wide scripts would push other columns out of line.
    rows: tables.Table = [
        (
            f"{each.labelled:,}",
            percent(each.homophily),
            percent(each.chance),
            tables.STANDINGS[each.against_chance],
            " ".join(str(each.name).split()),
        )
        for each in largest
    ]
    rest = found.classes - len(largest)
    more = f"\nand {rest:,} more, which --json and --out list." if rest else ""
    return _aligned([("Labelled", "Homophily", "By chance", "Standing", "Class"), *rows]) + more


def _aligned(table: tables.Table) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)
