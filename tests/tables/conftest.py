import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def shops():
    """Three shops' sales, with a number, a count, a date and two categories."""
    rng = np.random.default_rng(0)
    rows = 120
    frame = pd.DataFrame(
        {
            "shop": np.tile(["north", "south", "east"], rows // 3),
            "kind": rng.choice(["red", "green", "blue"], rows),
            "size": rng.choice(["small", "large"], rows),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(rows) * 3, "D"),
            "price": rng.uniform(1, 30, rows).round(2),
            "units": rng.integers(500, 5000, rows),
        }
    )
    noise = rng.normal(0, 20, rows)
    return frame.assign(sales=(3 * frame.price + frame.units / 2 - 600 + noise).round(2))


@pytest.fixture
def line():
    """Six points with intercept 9/7, slope 31/35 and a residual sum of squares of 132/35."""
    return pd.DataFrame({"x": np.arange(6.0), "y": [1.0, 3, 2, 5, 4, 6]})
