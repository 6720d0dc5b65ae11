"""The `mixed` kind in plain Python and NumPy, written from docs/spec/layer.md. It reads a layer's record."""

import re
import unicodedata
from functools import cache

import numpy as np
import pandas as pd
from scipy.linalg import hadamard

from tests.layer.oracle import code_of, draw, f32, level_terms, normal

SEPARATORS = (
    "\x00-\x2f\x3a-\x40\x5b-\x60\x7b-\xbf\xd7\xf7\u0589\u060c\u061b-\u061f\u06d4\u0964\u0965\u0f0b-\u0f12"
    "\u1361-\u1368\u2000-\u25ff\u2e00-\u2e7f\u3000-\u3004\u3008-\u303f\u30fb\ufe00-\ufeff"
)
UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2600-\u2bff\u3005-\ud7ff\uf900-\ufaff\U0001f000-\U0003ffff"
)
ARRAYS = {"points": "u4", "cuts": "f8", "tests": "u1", "codes": "i4", "counts": "f4", "shares": "f4"}


def fold(text):
    return unicodedata.normalize("NFKC", text).casefold()


def tokens(text):
    return re.findall(f"[^{SEPARATORS}]+", fold(text)) if isinstance(text, str) else []


def words(text):
    found = set()
    for token in tokens(text):
        found |= set(re.findall(f"[^{UNSPACED}]+|.", token))
        found |= set(re.findall(f"(?=([{UNSPACED}]{{2}}))", token))
    return found | set(
        re.findall(f"(?<![^ {UNSPACED}])(?=([^ {UNSPACED}]+ [^ {UNSPACED}]+))", " ".join(tokens(text)))
    )


def fragments(text):
    padded = [f" {token} " for token in tokens(text)]
    return {word[at : at + 3] for word in padded for at in range(len(word) - 2)} | {
        word[:2] for word in padded
    }


def items(cell):
    return set() if cell is None else set(map(fold, cell))


def hashed(value):
    return 0 if np.isnan(value) else draw(int(np.float64(value + 0.0).view(np.uint64)), 0)


@cache
def flips(key, length):
    return np.array([1 - 2 * (draw(key, at) & 1) for at in range(3 * length)], f32).reshape(3, length)


def rotation(seed, feature, index, size):
    """The signs of a node's three rounds, and its coordinate."""
    length = 2 ** max(8, int(np.ceil(np.log2(size))))
    return flips(draw(draw(seed, feature + 1), index // length), length), index % length


def rotated(vectors, rounds):
    result = np.pad(vectors, [(0, 0), (0, rounds.shape[1] - vectors.shape[1])])
    for signs in rounds:
        result = result * signs
        for power in range(len(signs).bit_length() - 1):
            one, other = np.moveaxis(result.reshape(len(vectors), -1, 2, 2**power), 2, 0)
            result = np.stack([one + other, one - other], axis=2).reshape(result.shape)
    return result


def direction(seed, feature, index, size):
    """The weights that a rule names, from the matrices of the same rotation."""
    rounds, coordinate = rotation(seed, feature, index, size)
    weights, matrix = np.arange(rounds.shape[1]) == coordinate, hadamard(rounds.shape[1], float)
    for signs in rounds[::-1]:
        weights = weights @ matrix * signs
    return weights[:size]


def read_features(record, arrays):
    used, features = dict.fromkeys(ARRAYS.values(), 0), []
    for entry in record["features"]:
        feature = dict(entry)
        for name, dtype in ARRAYS.items():
            if name in entry:
                feature[name] = arrays.get(f"features_{dtype}", np.empty(0, dtype))[used[dtype] :][
                    : entry[name]
                ]
                used[dtype] += entry[name]
        features.append(feature)
    return features


def values_of(feature, column, cells):
    """The numbers, codes, sets of terms or vectors that a feature reads."""
    kind = feature["kind"]
    if column.kind == "date":
        local, utc = pd.DatetimeIndex(cells), pd.to_datetime(cells, utc=True)
        parts = {"month": local.month, "day": local.day, "weekday": local.day_of_week}
        parts["hour"] = (local.hour * 3600 + local.minute * 60 + local.second) / 3600
        parts["seconds"] = (utc - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
        return np.asarray(parts[kind], float)
    numbers = pd.to_numeric(cells, errors="coerce").to_numpy(float) if column.has_numbers else None
    if kind in ("number", "hash"):
        return numbers
    if kind in ("levels", "count"):
        codes = np.array([code_of(cell, column.levels) for cell in cells])
        codes = np.where(np.isnan(numbers), codes, -1) if column.is_numeric else codes
        return codes if kind == "levels" else feature["counts"][codes].astype(float)
    if kind == "length":
        return np.array([len(cell) if hasattr(cell, "__len__") else 0 for cell in cells], float)
    if kind == "vector":
        return np.array([np.zeros(column.size) if cell is None else cell for cell in cells], f32)
    return [{"words": words, "fragments": fragments, "items": items}[kind](cell) for cell in cells]


def mixed_bits(layer, frame, nodes):
    record, arrays = layer.to_record()
    seed, features = record["seed"], read_features(record, arrays)
    owners, indices, cycle = (arrays[name].tolist() for name in ("owners", "indices", "cycle"))
    columns = [layer.schema.columns[feature["column"]] for feature in features]
    values = [values_of(f, column, frame[column.name]) for f, column in zip(features, columns, strict=True)]
    rotations = {}

    def cell(feature, numbers):
        with np.errstate(over="ignore"):
            return np.clip((np.float64(numbers) - feature["origin"]) / feature["scale"], -1e30, 1e30).astype(
                f32
            )

    def own_node(owner, index):
        feature, read = features[owner], values[owner]
        if "cuts" in feature:
            cells, cut, empty = cell(feature, read), cell(feature, feature["cuts"][index]), np.isnan(read)
            return [cells > cut, (cells > cut) | empty, cells < cut, empty][feature["tests"][index]]
        if "codes" in feature:
            code = feature["codes"][index]
            return level_terms(read, draw(draw(seed, owner + 1), index)) > 0 if code == -3 else read == code
        if feature["kind"] == "hash":
            return np.array([hashed(value) >> index & 1 for value in read], bool)
        if "terms" in feature:
            return np.array([feature["terms"][index % len(feature["terms"])] in terms for terms in read])
        rounds, coordinate = rotation(seed, owner, index, read.shape[1])
        if (key := (owner, rounds.tobytes())) not in rotations:
            rotations[key] = rotated(read, rounds)
        return rotations[key][:, coordinate] > 0

    def term(owner, cells, key, side):
        feature, bits = features[owner], draw(key, 2 + side)
        if "codes" in feature:
            return level_terms(cells, bits)
        median = f32((feature["median"] - feature["origin"]) / feature["scale"])
        missing = normal(bits) * normal(draw(key, 4 + side)) + normal(bits) * median
        return np.where(np.isnan(cells), missing, cells * normal(bits))

    def pair_node(key):
        tickets = np.repeat(np.arange(len(features)), arrays["lead_weights"])
        picks = [tickets[draw(key, 0) % len(tickets)]]
        tickets = np.repeat(np.arange(len(features)), arrays["weights"])
        if len(tickets := tickets[tickets != picks[0]]):
            picks.append(tickets[draw(key, 1) % len(tickets)])
        projection, threshold = f32(0), f32(0)
        for side, owner in enumerate(picks):
            feature, is_number = features[owner], "cuts" in features[owner]
            points = term(owner, feature["points"].view(f32 if is_number else np.int32), key, side)
            if len(picks) == 1 and len(points) > 1:
                points = (points[:-1] + points[1:]) * f32(0.5)
            threshold = threshold + points[draw(key, 6 + side) % len(points)]
            projection = projection + term(
                owner, cell(feature, values[owner]) if is_number else values[owner], key, side
            )
        return projection > threshold

    def comparison(index):
        sides = arrays["compared_sides"][2 * index :][:2]
        one, other = (features[side] for side in sides)
        unit, total = max(one["scale"], other["scale"]), f32(0)
        for side, sign in zip(sides, (1, -1), strict=True):
            numbers = np.where(np.isnan(values[side]), features[side]["median"], values[side])
            total = total + cell(features[side], numbers) * f32(sign * features[side]["scale"] / unit)
        return total > cell(
            {"origin": one["origin"] - other["origin"], "scale": unit}, arrays["compared_cuts"][index]
        )

    def node_bits(node):
        if node < len(owners) or not cycle:
            owner, index = owners[node % len(owners)], indices[node % len(owners)]
        else:
            run, place = divmod(node - len(owners), 64)
            owner = cycle[run % len(cycle)]
            index = owners.count(owner) + run // len(cycle) * 64 + place
        if owner == -2:
            return comparison(index)
        return pair_node(draw(draw(seed, 0), node)) if owner == -1 else own_node(owner, index)

    return np.column_stack([node_bits(node) for node in nodes])
