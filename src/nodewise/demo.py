"""Generates the demo's files: a payment service's customers, and who paid whom."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from nodewise.errors import InputError
from nodewise.io import destinations, output

LABEL = "segment"

_CUSTOMERS, _PAYMENTS, _LABELLED_SHARE = 4000, 20000, 0.2
_SEGMENTS = np.array(["household", "student", "freelancer", "shop"])
_SEGMENT_SHARES = [0.42, 0.25, 0.2, 0.13]
# Rows follow the segments. Each column tells them apart a little, and the payments tell more.
_MEAN_AGE, _LOG_BALANCE = np.array([45, 29, 37, 44]), np.array([7.6, 6.7, 7.5, 8.3])
_PLANS, _PLAN_SHARES = (
    ["free", "plus", "pro"],
    [[0.55, 0.35, 0.1], [0.75, 0.2, 0.05], [0.4, 0.35, 0.25], [0.3, 0.3, 0.4]],
)
_PAYS = [[0.62, 0.08, 0.1, 0.2], [0.1, 0.68, 0.04, 0.18], [0.12, 0.06, 0.62, 0.2], [0.08, 0.07, 0.2, 0.65]]


def write(folder: Path) -> tuple[Path, Path]:
    """Write the two files, which are the same each time, and return their paths."""
    generator = np.random.default_rng(0)
    segments = generator.choice(len(_SEGMENTS), _CUSTOMERS, p=_SEGMENT_SHARES)
    customers = _customers(generator, segments)
    tables = {
        "customers.csv": customers,
        "payments.csv": _payments(generator, segments, customers["customer_id"].to_numpy()),
    }
    contents = {name: table.to_csv(index=False, lineterminator="\n").encode() for name, table in tables.items()}
    destinations.check_folder(folder, marker="customers.csv")
    for name, content in contents.items():
        if (folder / name).exists() and (folder / name).read_bytes() != content:
            raise InputError(f"{folder / name} is not the demo's own file, and would be lost. Choose another --out.")
    output.write_files(folder, {name: partial(Path.write_bytes, data=content) for name, content in contents.items()})
    return folder / "customers.csv", folder / "payments.csv"


def _draw(generator: np.random.Generator, shares: list[list[float]], rows: np.ndarray) -> np.ndarray:
    """One draw for each of `rows`, with that row's shares."""
    return generator.multinomial(1, np.array(shares)[rows]).argmax(1)


def _customers(generator: np.random.Generator, segments: np.ndarray) -> pd.DataFrame:
    def partly_blank(values: np.ndarray, kept: float) -> pd.Series:
        return pd.Series(values).convert_dtypes().where(generator.random(_CUSTOMERS) < kept)

    return pd.DataFrame(
        {
            "customer_id": [f"C{number}" for number in 10_000 + generator.choice(90_000, _CUSTOMERS, replace=False)],
            "age": partly_blank(generator.normal(_MEAN_AGE[segments], 11).clip(18, 90).astype(int), 0.93),
            "region": partly_blank(generator.choice(["north", "south", "east", "west"], _CUSTOMERS), 0.97),
            "plan": np.array(_PLANS)[_draw(generator, _PLAN_SHARES, segments)],
            "balance": generator.lognormal(_LOG_BALANCE[segments], 1.1).round(2),
            "verified": np.where(generator.random(_CUSTOMERS) < 0.8, "yes", "no"),
            "joined": np.datetime64("2019-01-01") + generator.integers(2000, size=_CUSTOMERS),
            LABEL: partly_blank(_SEGMENTS[segments], _LABELLED_SHARE),
        }
    )


def _payments(generator: np.random.Generator, segments: np.ndarray, ids: np.ndarray) -> pd.DataFrame:
    activity = generator.lognormal(0, 0.8, _CUSTOMERS)
    payers = generator.choice(_CUSTOMERS, _PAYMENTS, p=activity / activity.sum())
    paid_segments, payees = _draw(generator, _PAYS, segments[payers]), np.empty_like(payers)
    for segment in range(len(_SEGMENTS)):
        appeal, rows = activity * (segments == segment), paid_segments == segment
        payees[rows] = generator.choice(_CUSTOMERS, rows.sum(), p=appeal / appeal.sum())
    amounts = generator.lognormal(3.3, 0.9, _PAYMENTS).round(2)
    return pd.DataFrame({"payer": ids[payers], "payee": ids[payees], "amount": amounts})[payers != payees]
