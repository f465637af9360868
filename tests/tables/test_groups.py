"""Keys, their order and their hashes."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from bayesjax.reading.columns import Columns
from bayesjax.reading.options import ReadOptions
from bayesjax.tables.groups import GroupKeys, group_rows


def grouped(data, *by):
    return group_rows(Columns(data, by, ReadOptions()), by)


@pytest.mark.parametrize("seed", range(5))
def test_groups_are_those_of_pandas(seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "a": rng.choice(np.array(["x", "x y", "y", "é", None]), 300),
            "b": rng.choice([-0.0, 0.0, 1.5, 10, 9, np.nan], 300),
            "c": rng.integers(-3, 3, 300) * 10 ** (3 * seed),
            "d": rng.choice([True, False], 300),
        }
    )
    by = list(rng.permutation(frame.columns)[: 1 + seed % 4])
    expected = frame.groupby(by).ngroup().fillna(-1)
    assert grouped(frame, *by)[1].tolist() == expected.tolist()


@pytest.mark.parametrize("kind", [np.int8, np.uint8, np.int64, np.uint64])
def test_integer_keys_at_the_ends_of_their_range(kind):
    ends = np.iinfo(kind)
    for values in ([ends.max, ends.min, ends.max], [ends.max, ends.max - 2, ends.max]):
        groups, codes = grouped({"g": np.array(values * 100, kind)}, "g")
        assert groups.keys["g"].take(codes).to_pylist() == values * 100


def test_keys_match_across_types(tmp_path):
    file = tmp_path / "keys.csv"
    file.write_text("id,day\n10,2024-01-02\n9,2024-01-01\n007,2024-01-01\n")
    from_file = grouped(file, "id", "day")[0]
    assert from_file.keys["id"].to_pylist() == ["007", "9", "10"]
    days = pd.to_datetime(["2024-01-01", "2024-01-01", "2024-01-02"])
    typed = grouped(pd.DataFrame({"id": [7.0, 9.0, 10.0], "day": days}), "id", "day")[0]
    assert from_file.find(typed).tolist() == [-1, 1, 2]
    assert typed.hashes()[1:].tolist() == from_file.hashes()[1:].tolist()


def test_keys_that_join_to_the_same_text_stay_apart():
    groups = GroupKeys({"a": pa.array(["x y", "x"]), "b": pa.array(["z", "y z"])})
    assert groups.find(groups).tolist() == [0, 1]


def test_a_hash_depends_on_its_key_alone():
    keys = pa.array([f"{i:x}" for i in range(100_000)])
    hashes = GroupKeys({"g": keys}).hashes()
    assert len(np.unique(hashes)) == len(keys)
    assert GroupKeys({"g": keys[500:510]}).hashes().tolist() == hashes[500:510].tolist()


def test_the_hash_never_changes():
    def mix(x):
        x = (x + 0x9E3779B97F4A7C15) % 2**64
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        return x ^ x >> 31

    expected = mix(sum(mix(256 * i + byte) for i, byte in enumerate("Côte".encode())) % 2**64)
    assert GroupKeys({"g": pa.array(["Côte"])}).hashes().tolist() == [expected]
