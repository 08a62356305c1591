"""How figures are written, in the plots, the tables and the terminal alike."""

MISSING = "n/a"

_METRICS = {"macro_f1": "macro-F1", "micro_f1": "micro-F1", "roc_auc": "ROC-AUC"}


def thousands(value: int) -> str:
    return f"{value:,}"


def percent(value: float | None, decimals: int = 1) -> str:
    return MISSING if value is None else f"{value:.{decimals}%}"


def number(value: float | None, style: str = ".4g") -> str:
    return MISSING if value is None else format(value, style)


def span(low: int, high: int) -> str:
    return f"{low:,}" if low == high else f"{low:,}–{high:,}"


def metric_name(metric: str) -> str:
    return _METRICS.get(metric, metric.replace("_", " "))
