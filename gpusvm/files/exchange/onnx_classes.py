"""A classifier's ONNX outputs from its decision values: `ClassDecoder`, in ONNX's operators."""

from typing import Any

import numpy as np
from scipy import sparse

from gpusvm.files.exchange.onnx_graph import Tensor
from gpusvm.prediction.coupling import CODE_STEPS, code_sides
from gpusvm.prediction.decoders import LEAST_CHANCE, ClassDecoder
from gpusvm.prediction.pairs import first_class_sign, pair_numbers


def add_class_outputs(values: Tensor, decoder: ClassDecoder, break_ties: bool, by_pair: bool) -> None:
    """The outputs equal `predict`, `decision_function` and, for a calibrated model, `predict_proba`."""
    graph, count, sigmoids = values.graph, len(decoder.classes), decoder.sigmoids
    if count == 1:
        raise ValueError("ONNX export needs two classes, and this model always predicts its only one.")
    scores, score_shape = (values.take(0), []) if decoder.is_binary else (_scores(values, decoder), [count])
    past = values - decoder.thresholds.values if decoder.thresholds else values
    if decoder.scheme == "multilabel":
        graph.output("prediction", (past > 0.0).cast(np.int64), np.int64, [count])
    else:
        labels = decoder.classes.astype(object) if decoder.classes.dtype.kind in "OSU" else decoder.classes
        winners = _winners(past, past.take(0) if decoder.thresholds else scores, decoder, break_ties)
        graph.output("prediction", graph.op("Gather", labels, winners), labels.dtype, [])
    if by_pair and decoder.by_pairs and not decoder.is_binary:
        scores, score_shape = values, [count * (count - 1) // 2]
    graph.output("scores", scores, np.float64, score_shape)
    if sigmoids is not None:
        logits = values * sigmoids[:, 0] + sigmoids[:, 1]
        graph.output("probabilities", _probabilities(logits, decoder), np.float64, [count])


def _winners(values: Tensor, scores: Tensor, decoder: ClassDecoder, break_ties: bool) -> Tensor:
    if decoder.is_binary and decoder.zero_is_first:
        return (scores > 0.0).cast(np.int64)
    if decoder.scheme == "ovo" and not break_ties:
        count = len(decoder.classes)
        # A model from LIBSVM has its own order for ties. A value of 0 votes for the later class.
        places = getattr(decoder, "places", np.arange(count))
        first, second = np.triu_indices(count, 1)
        thresholds = np.where(places[first] < places[second], 0.0, -np.finfo(float).tiny)
        scores = _votes(values * float(first_class_sign(count)) > thresholds, count) - places / count
    elif decoder.is_binary:
        return (scores >= 0.0).cast(np.int64)
    return scores.op("ArgMax", axis=1, keepdims=0)


def _sides(count: int) -> Any:
    """Pairs x classes: 1 for a pair's first class and -1 for its second."""
    first, second = np.triu_indices(count, 1)
    identity = sparse.eye_array(count, format="csr")
    return identity[first] - identity[second]


def _votes(first_wins: Tensor, count: int) -> Tensor:
    return first_wins.cast() @ _sides(count) + np.arange(count, dtype=float)


def _scores(values: Tensor, decoder: ClassDecoder) -> Tensor:
    count = len(decoder.classes)
    if decoder.scheme == "multilabel":
        return values
    if decoder.scheme == "dag":
        return _comparisons_survived(values, count)
    if decoder.scheme == "ovo":
        confidence = values @ _sides(count)
        return _votes(values >= 0.0, count) + confidence / ((confidence.op("Abs") + 1.0) * 3.0)
    if decoder.scheme == "ecoc":
        ones, others = 1.0 * (decoder.code.T > 0), 1.0 * (decoder.code.T < 0)
        losses = (1.0 - values).op("Max", 0.0) @ ones + (values + 1.0).op("Max", 0.0) @ others
        values = losses / -float(len(ones))
    return values.graph.op("Where", decoder.absent, values.row_extremes("ReduceMin") - 1.0, values)


def _comparisons_survived(values: Tensor, count: int) -> Tensor:
    graph, numbers = values.graph, np.arange(count)
    before_pairs = graph.constant(pair_numbers(numbers, count, count) - count)  # pair (i, j) is j further on
    low = (values.take([0]) > 0.0).cast(np.int64) * 0
    high, survived = low + (count - 1), graph.constant(count - 1.0)
    for comparison in range(count - 1):
        low_wins = values.op("GatherElements", before_pairs.op("Gather", low) + high, axis=1) > 0.0
        is_loser = low_wins.op("Where", high, low).op("Equal", numbers)
        survived = is_loser.op("Where", float(comparison), survived)
        low, high = low + 1 - low_wins.cast(np.int64), high - low_wins.cast(np.int64)
    return survived


def _probabilities(logits: Tensor, decoder: ClassDecoder) -> Tensor:
    if decoder.is_binary:
        return _expit(logits * np.array([-1.0, 1.0]))
    chances = _expit(logits).op("Max", LEAST_CHANCE).op("Min", 1 - LEAST_CHANCE)
    if decoder.scheme == "multilabel":
        return chances
    present = ~decoder.absent
    if decoder.by_pairs:
        among_present = np.outer(present, present)[np.triu_indices(len(present), 1)]
        shares = _coupled(chances.take(np.flatnonzero(among_present)), int(present.sum()))
    elif decoder.scheme == "ovr":
        shares = chances.take(np.flatnonzero(present))
    else:
        shares = _coupled_code(chances, decoder.code[present])
    return (shares / shares.row_sums()) @ np.eye(len(present))[present]


def _expit(logits: Tensor) -> Tensor:
    return logits.graph.op("Div", 1.0, (logits * -1.0).op("Exp") + 1.0)


def _coupled_code(chances: Tensor, code: np.ndarray) -> Tensor:
    """`coupling.couple_code`, not yet normalised."""
    sides, chances = code_sides(code), chances.graph.op("Concat", chances, 1.0 - chances, axis=1)
    likelihoods = chances.op("Log") @ sides.T
    shares = ((likelihoods - likelihoods.row_extremes("ReduceMax")) * min(4 / code.shape[1], 1.0)).op("Exp")
    for _ in range(CODE_STEPS):
        shares = shares * ((chances / (shares @ sides).op("Max", 1e-300)) @ sides.T)
    return shares


def _coupled(chances: Tensor, count: int) -> Tensor:
    """`coupling.couple`, not yet normalised. ONNX has no solver, so this is Gauss-Jordan elimination."""
    graph, pairs, identity = chances.graph, count * (count - 1) // 2, np.eye(count)
    first, second = np.triu_indices(count, 1)
    cells = np.zeros((count, count), int)
    cells[first, second], cells[second, first] = np.arange(pairs), pairs + np.arange(pairs)
    wins = graph.op("Concat", chances, 1.0 - chances, axis=1).take(cells) * (1 - identity)
    system = 1.0 - wins * wins.op("Transpose", perm=[0, 2, 1]) + (wins * wins).row_sums() * identity
    solution = graph.constant(np.ones((1, count, 1)))
    for step in range(count):  # the matrix is positive definite, so no pivot needs choosing
        column = system.take([step], axis=2)
        factors = (column - identity[:, [step]]) / column.take([step])
        system, solution = system - factors * system.take([step]), solution - factors * solution.take([step])
    return solution.take(0, axis=2).op("Max", 1e-15)
