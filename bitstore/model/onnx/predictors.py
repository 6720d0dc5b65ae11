"""From the bits to a model's outputs: each predictor of `model/`, as operators."""

from collections.abc import Sequence

import numpy as np

from bitstore.layer.survey import SAMPLE_CHARACTERS
from bitstore.matrix import as_array, spans, words_for
from bitstore.model.blend import LEAST_EXPONENT, TILE_CENTRES, Blend, BlendLinks, KernelExpansion, TargetMeans
from bitstore.model.fitted import Model
from bitstore.model.linear import Centres, Linear, squared_norms
from bitstore.model.linear_part import COSINE, EMPTY, LOG, SINE, LinearPart, NumberTerms
from bitstore.model.links import Link
from bitstore.model.offset import FARTHEST, Offset
from bitstore.model.onnx.characters import wrapped
from bitstore.model.onnx.columns import Columns
from bitstore.model.onnx.graph import Tensor
from bitstore.model.onnx.nodes import encode, mix, unpack
from bitstore.model.trees import BoostedTrees, Start, TreeEnsemble
from bitstore.schema import MISSING, UNSEEN

EXPORTED = (BoostedTrees, Blend, Linear, Centres)
_LARGEST_SCORE = 1e9
_BITS_OF_BYTES = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)


def outputs(columns: Columns, model: Model) -> Tensor:
    """`Model.outputs` as a float64 matrix. A number is one column of it."""
    predicted = _predictor_outputs(columns, model)
    return _with_offset(predicted, model.offset, columns) if model.offset else predicted


def _with_offset(predicted: Tensor, offset: Offset, columns: Columns) -> Tensor:
    """`Offset.apply`. A row must have its offset."""
    offsets = columns.finite(columns.number(offset.column)) - offset.centre
    columns.flag(offsets.op("IsNaN"))
    if offset.link == "identity":
        return predicted + offsets
    offsets = offsets.clip(-FARTHEST, FARTHEST)
    if offset.link == "log":
        return predicted * offsets.op("Exp")
    weighted = predicted * (offsets * [0, 1]).op("Exp")
    return weighted / weighted.reduce("Sum", keep=True)


def _predictor_outputs(columns: Columns, model: Model) -> Tensor:
    for part in model.predictor.linear_parts:
        for words in part.words:
            columns.vocabularies.setdefault(words.column, []).extend(words.terms)
    match predictor := model.predictor:
        case BoostedTrees():
            raw = _Bits(columns, model, [predictor.trees.nodes]).raw_scores(predictor.trees)
            return _link(_started(raw, predictor.start, columns), predictor.link, predictor.trees.n_outputs)
        case Blend():
            return _blend(columns, model, predictor)
        case Linear():
            raw = _product(columns, model, predictor.weights) + predictor.intercepts
            return _link(raw, predictor.link, len(predictor.intercepts))
    assert isinstance(predictor, Centres)
    squares = _product(columns, model, 1 - 2 * predictor.centres.astype(float))
    return (squares + squared_norms(predictor.centres)).at_least(0).op("Sqrt")


class _Bits:
    """The bits at some positions among a model's nodes. Those of target means follow after whole words."""

    def __init__(self, columns: Columns, model: Model, positions: Sequence[np.ndarray]) -> None:
        self.n_nodes = len(model.nodes)
        wanted = np.unique(np.concatenate([[0], *positions]))
        own, self.extra = wanted[wanted < self.n_nodes], wanted[wanted >= self.n_nodes]
        self.places = np.zeros(wanted[-1] + 1, np.int64)
        nodes, self.places[own] = np.unique(as_array(model.nodes)[own], return_inverse=True)
        self.bits, self.width = encode(columns, model.known_layer, nodes), len(nodes)

    def take(self, positions: np.ndarray, dtype: type) -> Tensor:
        return self.bits.take(self.places[positions], axis=1).cast(dtype)

    def add_means(self, means: TargetMeans) -> None:
        graph = self.bits.graph
        keys, words = [self._level_keys(nodes) for nodes in means.factors], []
        for table in means.tables:
            parts = [keys[factor] * (2 * at + 1) for at, factor in enumerate(table.combination)]
            *known, unseen = table.words[:, -1].view(np.int64).tolist()
            known_words = dict(zip(table.keys.view(np.int64).tolist(), known, strict=True))
            words.append(sum(parts[1:], parts[0]).look_up(known_words, unseen))
        tables, places = np.divmod(self.extra - 64 * words_for(self.n_nodes), 64)
        self.bits = graph.concat([self.bits, unpack(graph.concat(words).take(tables, axis=1), places)])
        self.places[self.extra] = self.width + np.arange(len(self.extra))

    def _level_keys(self, nodes: np.ndarray) -> Tensor:
        n_words, places = words_for(len(nodes)), np.arange(64 * words_for(len(nodes)))
        values = [wrapped(1 << place % 64) * (place < len(nodes)) for place in places.tolist()]
        bits = self.take(np.resize(nodes, len(places)), np.int64) * values
        words = bits.reshape(0, n_words, 64).cumsum(2).take(-1, axis=2)
        return mix(mix(words) + np.arange(n_words)).cumsum(1).take([-1], axis=1)

    def raw_scores(self, trees: TreeEnsemble) -> Tensor:
        """The baseline is a first tree of one leaf, so that the sum has the kernel's order.

        Leaves of several outputs would take five times the room in the operator. So there each tree only
        names its leaf, which is then looked up.
        """
        sizes, is_single = np.diff(trees.offsets, prepend=0), trees.n_outputs == 1
        # Each tree lists its splits and then its leaves.
        owners = np.arange(len(sizes)).repeat(2 * sizes + 1)
        numbers = np.arange(len(owners)) - owners.searchsorted(owners)
        is_split, splits = numbers < sizes[owners], np.zeros((len(owners), 3), np.int64)
        splits[is_split] = np.where(
            trees.splits < 0, sizes[owners[is_split], None] + ~trees.splits, trees.splits
        )
        leaves, leaf_owners = np.vstack([trees.baseline, trees.leaves]), owners[~is_split]
        firsts = leaf_owners.searchsorted(np.arange(len(sizes)))
        values = leaves[:, 0] if is_single else np.arange(len(leaves), dtype=float) - firsts[leaf_owners]
        found = self.bits.cast(np.float32).op(
            "TreeEnsembleRegressor",
            n_targets=1 if is_single else len(sizes),
            nodes_treeids=owners.tolist(),
            nodes_nodeids=numbers.tolist(),
            nodes_modes=[b"BRANCH_LEQ" if each else b"LEAF" for each in is_split.tolist()],
            nodes_values=[0.5] * len(owners),
            nodes_featureids=self.places[splits[:, 0]].tolist(),
            nodes_truenodeids=splits[:, 1].tolist(),
            nodes_falsenodeids=splits[:, 2].tolist(),
            target_treeids=leaf_owners.tolist(),
            target_nodeids=numbers[~is_split].tolist(),
            target_ids=[0] * len(leaves) if is_single else leaf_owners.tolist(),
            target_weights=values.tolist(),
        )
        return found if is_single else (found.cast(np.int64) + firsts).of(leaves).reduce("Sum")

    def kernel_scores(self, kernel: KernelExpansion) -> Tensor:
        """The distance of rows x and z is Σx + Σz - 2xz, and the last term a product of byte matrices."""
        distinct, firsts = np.unique(kernel.nodes, return_index=True)
        totals = np.bincount(kernel.nodes, kernel.counts)
        # A node that counts for more than a byte holds stands several times.
        shares = (totals[distinct] - np.arange(0, totals.max(), 255)[:, None]).clip(0, 255).astype(np.int32)
        firsts, counts = firsts[shares.nonzero()[1]], shares[shares > 0]
        own = self.take(kernel.nodes[firsts], np.int32) * counts
        own_sums, own = own.reduce("Sum", keep=True), own.cast(np.uint8)
        scores = own.graph.constant(kernel.means)
        for tile in spans(len(kernel.centres), TILE_CENTRES):
            words, padding = kernel.centres[tile].words(), ((0, (tile.start - tile.stop) % 8), (0, 0))
            bits = np.pad(np.unpackbits(words.view(np.uint8), axis=1, bitorder="little")[:, firsts], padding)
            # The file holds the centres packed, and a runtime unpacks them once, as it loads them.
            centres = own.like(np.packbits(bits, axis=0).T).cast(np.int32).of(_BITS_OF_BYTES).op("Flatten")
            distances = own_sums + bits @ counts - own.op("MatMulInteger", centres) * 2
            exponents = (distances.cast(kernel.coefficients.dtype) * -kernel.decay).at_least(LEAST_EXPONENT)
            scores += exponents.op("Exp").cast(np.float64) @ np.pad(kernel.coefficients[tile], padding)
        return scores


def _product(columns: Columns, model: Model, weights: np.ndarray) -> Tensor:
    used = np.flatnonzero(weights.any(axis=1))
    bits = _Bits(columns, model, [used])
    ordered = np.zeros((bits.width, weights.shape[1]))
    np.add.at(ordered, bits.places[used], weights[used])
    return bits.bits.cast(np.float64) @ ordered


def _blend(columns: Columns, model: Model, blend: Blend) -> Tensor:
    means, kernel, links, n_outputs = blend.means, blend.kernel, blend.links, len(blend.bias)
    positions = [trees.nodes for trees in blend.forests] + ([kernel.nodes] if kernel else [])
    bits, terms = _Bits(columns, model, positions + (means.factors if means else [])), []
    if means and len(bits.extra):
        bits.add_means(means)
    if blend.trees is not None:
        terms.append(bits.raw_scores(blend.trees))
    if blend.log_trees is not None:
        terms.append(_from_log(_started(bits.raw_scores(blend.log_trees), blend.log_start, columns), links))
    if kernel:
        terms += _kernel_terms(bits.kernel_scores(kernel), len(kernel.means), links)
    weighted = [term.cast(np.float64) * weight for term, weight in zip(terms, blend.weights, strict=True)]
    raw = sum(weighted[1:], weighted[0]) + blend.bias
    return _link(_started(raw, blend.start, columns), links.main, n_outputs).at_least(blend.floor)


def _from_log(raw: Tensor, links: BlendLinks) -> Tensor:
    assert links.log
    values, main = _link(raw, links.log, 1), links.main
    scores = (values / 2 - main.center / 2) / main.scale * 2
    return scores.at_least(-_LARGEST_SCORE).at_most(_LARGEST_SCORE).cast(np.float32)


def _kernel_terms(scores: Tensor, width: int, links: BlendLinks) -> list[Tensor]:
    if links.main.output == "number":
        return [scores] if width == 1 else [scores[:, :1], _from_log(scores[:, 1:], links)]
    shares = scores.graph.concat([1 - scores, scores]) if width == 1 else scores
    terms = [shares, (_softplus(shares * 50) / 50 + 1e-3).op("Log")]
    return [term[:, 1:] - term[:, :1] for term in terms] if width == 1 else terms


def _softplus(x: Tensor) -> Tensor:
    return x.at_least(0) + ((x.op("Abs") * -1).op("Exp") + 1).op("Log")


def _link(raw: Tensor, link: Link, width: int) -> Tensor:
    """`Link.predict`."""
    raw = raw.cast(np.float64)
    match link.name:
        case "identity":
            return (raw * (link.scale / 2) + link.center / 2) * 2
        case "log":
            return raw.at_least(-link.bound).at_most(link.bound).op("Exp") * link.scale
        case "logit":
            return (raw * ([0, link.scale] if width == 1 else link.scale)).op("Softmax")
        case "one_vs_rest":
            return (_softplus(raw * ([1, -1] if width == 1 else -1)) * -1).op("Softmax")
        case "margin":
            return raw * ([-1, 1] if width == 1 else 1)
    return raw


def _started(raw: Tensor, start: Start | None, columns: Columns) -> Tensor:
    if start is None:
        return raw
    scores = _linear_part(start.linear, columns).at_least(-_LARGEST_SCORE).at_most(_LARGEST_SCORE)
    return raw + scores.cast(np.float32).cast(raw.dtype)


def _linear_part(part: LinearPart, columns: Columns) -> Tensor:
    """`LinearPart.scores`."""
    scores = columns.any.filled(np.float64(0), [1]) + part.bias
    if part.numbers.columns:
        scores += _number_terms(part.numbers, columns) @ part.numbers.weights
    for levels in part.levels:
        if levels.values is None:
            codes = columns.code(levels.column)
            codes = (codes < len(levels.weights) - 2).choose(codes, UNSEEN).at_least(UNSEEN)
        else:
            cells = columns.finite(columns.number(levels.column))
            known = {value: code for code, value in enumerate((levels.values + 0.0).tolist())}
            codes = cells.op("IsNaN").choose(MISSING, (cells + 0.0).look_up(known, UNSEEN))
        scores += codes.reshape(-1).of(levels.weights).cast(np.float64)
    for words in part.words:
        terms = [(words.column, "words", term) for term in words.terms]
        marks = columns.texts(words.column).marks(terms, SAMPLE_CHARACTERS)
        counts = marks.reduce("Sum", keep=True).cast(np.float64)
        scores += marks.cast(np.float64) @ words.weights / counts.at_least(1).op("Sqrt")
    return scores


def _number_terms(terms: NumberTerms, columns: Columns) -> Tensor:
    """The clipped and centred values."""
    graph, forms = columns.graph, terms.forms
    x = columns.finite(graph.concat([*map(columns.number, terms.columns)]))
    if terms.fills != terms.columns:
        x = x.op("IsNaN").choose(columns.finite(graph.concat([*map(columns.number, terms.fills)])), x)
    is_wave = np.isin(forms, (SINE, COSINE))
    periods, is_empty = np.where(is_wave, terms.constants, 1), x.op("IsNaN")
    turns = x.op("Mod", periods, fmod=1) / periods + (forms == COSINE) / 4
    logs = (x / 2 + terms.constants / 2).at_least(1e-300).op("Log") + np.log(2)
    waves = (turns * (2 * np.pi)).op("Sin")
    for chosen, values in ((is_wave, waves), (forms == LOG, logs), (forms == EMPTY, is_empty)):
        x = graph.constant(chosen).choose(values.cast(np.float64), x) if chosen.any() else x
    return (is_empty & (forms != EMPTY)).choose(0, x.at_least(terms.low).at_most(terms.high) - terms.centres)
