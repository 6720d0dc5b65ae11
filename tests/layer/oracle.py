"""The `pairs` and `dense` kinds in plain Python and NumPy, written from docs/spec/layer.md."""

import numpy as np

f32 = np.float32
M64, M32 = 2**64 - 1, 2**32 - 1


def mix(x):
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & M64
    x = (x ^ x >> 27) * 0x94D049BB133111EB & M64
    return x ^ x >> 31


def draw(key, counter):
    return mix(key + (counter + 1) * 0x9E3779B97F4A7C15 & M64)


def normal(bits):
    return f32(sum(bits >> shift & 0xFFFF for shift in (0, 16, 32, 48)) - 131069.5) * f32(1 / 37837)


def scramble(items, key):
    x = ((np.asarray(items, np.int64) & M32).astype(np.uint64) ^ np.uint64(key & M32)) * 0x9E3779B1 & M32
    x = ((x ^ x >> 15) + (key >> 32) & M32) * 0x85EBCA6B & M32
    x = (x ^ x >> 13) * 0xC2B2AE35 & M32
    return (x ^ x >> 16).astype(np.int64)


def level_terms(codes, key):
    x = scramble(codes, key)
    level = ((x >> 21) + (x >> 10 & 0x7FF) + 2 * (x & 0x3FF) - 3070).astype(f32) / f32(1024)
    return np.where(codes == -2, f32(0), level)


def dense_weights(count, key):
    return (scramble(np.arange(count), key).astype(np.uint32).view(np.int32) >> 8) / 2**23


def cells_of(layer, frame):
    """Standardised numbers and category codes, a column to each row."""
    columns = layer.schema.columns
    numbers = frame[[c.name for c in columns if c.is_numeric]].to_numpy(float)
    numbers = ((numbers - layer.centres) / layer.scales).clip(-1e30, 1e30).astype(f32)
    codes = [
        np.array([code_of(value, c.levels) for value in frame[c.name]]) for c in columns if not c.is_numeric
    ]
    return list(numbers.T), codes


def code_of(value, levels):
    if value is None or value != value:
        return -1
    text = str(value).lower() if isinstance(value, bool | np.bool_) else value
    return levels.index(text) if text in levels else -2


def pair_bits(layer, frame, nodes):
    [layer] = layer.groups
    numbers, codes = cells_of(layer, frame)
    cells, usable = numbers + codes, np.flatnonzero(np.diff(layer.offsets))

    def term(column, values, key, side):
        bits = draw(key, 2 + side)
        if column < len(numbers):
            missing = normal(bits) * normal(draw(key, 4 + side))
            return np.where(np.isnan(values), missing, values * normal(bits))
        return level_terms(values, bits)

    def node_bits(node):
        key = draw(draw(layer.seed, 0), node)
        picks = [draw(key, 0) % len(usable)]
        if node % 4 != 3 and len(usable) > 1:
            picks.append((picks[0] + 1 + draw(key, 1) % (len(usable) - 1)) % len(usable))
        projection, threshold = f32(0), f32(0)
        for side, column in enumerate(usable[picks]):
            points = layer.points[layer.offsets[column] : layer.offsets[column + 1]]
            points = term(column, points.view(f32 if column < len(numbers) else np.int32), key, side)
            if len(picks) == 1 and len(points) > 1:
                points = (points[:-1] + points[1:]) * f32(0.5)
            threshold = threshold + points[draw(key, 6 + side) % len(points)]
            projection = projection + term(column, cells[column], key, side)
        return projection > threshold

    return np.column_stack([node_bits(node) for node in nodes])


def dense_projections(layer, frame, nodes):
    """In float64, so they differ from the layer's by rounding."""
    [layer] = layer.groups
    numbers, codes = cells_of(layer, frame)
    levels = [len(c.levels) for c in layer.schema.columns if not c.is_numeric]
    one_hot = [own == code for own, count in zip(codes, levels, strict=True) for code in range(-1, count)]
    features = np.nan_to_num(np.column_stack(numbers + one_hot).astype(float))
    weights = [dense_weights(features.shape[1], draw(draw(layer.seed, 0), node)) for node in nodes]
    return features @ np.array(weights).T
