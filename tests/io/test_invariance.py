"""The order of rows and columns, and the spelling of ids, don't change what is read."""

import numpy as np
import pandas as pd
import pytest

SPELLINGS = [str, "{:05}".format, "user {}".format, "Zoë, #{}".format, lambda k: str(725731259612196864 + k)]


def random_tables(random):
    count = int(random.integers(15, 60))
    nodes = pd.DataFrame(
        {
            "customer": np.arange(count),
            "spend": np.where(random.random(count) < 0.2, np.nan, random.lognormal(0, 2, count).round(2)),
            "country": random.choice(["NA", "US", "", "DE"], count),
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 900, count), "D"),
            "note": [" ".join(random.choice(["late", "paid", "card", "fee", "new"], 5)) for _ in range(count)],
            "label": random.choice(["a", "b", ""], count),
        }
    )
    ends = random.integers(0, count, (2, 3 * count))
    return nodes, pd.DataFrame({"source": ends[0], "target": ends[1], "amount": random.integers(0, 9, 3 * count)})


@pytest.mark.parametrize("seed", range(10))
def test_order_and_spelling_change_nothing(read, dense, seed):
    random = np.random.default_rng(seed)
    nodes, edges = random_tables(random)
    options = {"label": "label", "weight": "amount", "directed": seed % 2 == 0}
    expected = read(nodes.to_csv(index=False), edges.to_csv(index=False), **options)

    spell = SPELLINGS[seed % len(SPELLINGS)]
    for table, column in ((nodes, "customer"), (edges, "source"), (edges, "target")):
        table[column] = [spell(number) for number in table[column].tolist()]
    nodes, edges = (
        table.sample(frac=1, random_state=seed)[random.permutation(table.columns)] for table in (nodes, edges)
    )
    data = read(nodes.to_csv(index=False), edges.to_csv(index=False), **options)

    order = nodes.index.to_numpy()
    assert [str(id) for id in data.ids] == nodes["customer"].tolist()
    assert data.classes == expected.classes
    np.testing.assert_array_equal(data.labels, expected.labels[order])
    np.testing.assert_allclose(dense(data.features), dense(expected.features)[order], atol=1e-6)
    np.testing.assert_allclose(dense(data.graph.to_scipy()), dense(expected.graph.to_scipy())[order][:, order])
