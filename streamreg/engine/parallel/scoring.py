"""`score`: saved models on rows with targets. Workers predict, and their results are summed in order."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from streamreg.core.block import Block
from streamreg.core.errors import StreamregError, excerpt
from streamreg.core.tally import Tally
from streamreg.engine.decoding import JointDecoder
from streamreg.engine.group_summary import worst_groups
from streamreg.engine.parallel.predicting import check_keys
from streamreg.engine.parallel.rivals import Rival
from streamreg.engine.reader import Reader
from streamreg.engine.summary import model_options, spell
from streamreg.families import softmax, switch
from streamreg.features.schema import Schema
from streamreg.features.unknowns import Unknowns
from streamreg.model.model import Model
from streamreg.monitor import words
from streamreg.monitor.scorecard import Judged, Scorecard, judge, summed
from streamreg.sources.base import Piece, Source, folded
from streamreg.sources.opening import leading
from streamreg.sources.position import Position

_OVERFLOW = "no finite prediction"


class GroupScores(NamedTuple):
    groups: np.ndarray
    sums: np.ndarray  # of their rows, weights and weighted losses


class Scored(NamedTuple):
    judged: Judged
    tally: Tally
    unknowns: list[Unknowns]  # for each model
    by_group: GroupScores | None = None  # of the first


@dataclass
class Scorer:
    models: list[Model]
    constant: Any  # a number, or the share of each class

    def score_piece(self, decoder: JointDecoder, piece: Piece) -> Scored | None:
        if (decoded := decoder.decode(piece, [model.encoder for model in self.models])) is None:
            return None
        blocks, tally, unknowns = decoded
        if self.models[0].family.is_multiclass:
            return Scored(self._judge_classes(blocks, tally), tally, unknowns)
        for model, block, of_model in zip(self.models, blocks, unknowns, strict=True):
            of_model.count_pooled(model.weights, block)
        judged, is_judged = self._judge(blocks, tally)
        groups = blocks[0].groups
        return Scored(judged, tally, unknowns, None if groups is None else self._by_group(judged, groups[is_judged]))

    def _by_group(self, judged: Judged, groups: np.ndarray) -> GroupScores:
        losses = switch.losses(self.models[0].family, judged.targets, judged.predictions[0])[0]
        met, places = np.unique(groups, return_inverse=True)
        sums = np.array([np.bincount(places, values) for values in (None, judged.weights, judged.weights * losses)])
        return GroupScores(met[met >= 0], sums[:, met >= 0])

    def _judge_classes(self, blocks: list[Block], tally: Tally) -> Judged:
        """Each model numbers the classes in its own way."""
        targets, weights = blocks[0].target, blocks[0].row_weights()
        pairs = zip(self.models, blocks, strict=True)
        scores = [softmax.row_scores(block.target, model.predict(block)) for model, block in pairs]
        shares = np.broadcast_to(self.constant[:, None], (len(self.constant), len(targets)))
        scores.append(softmax.row_scores(targets, shares))
        is_finite = np.isfinite([losses for losses, _ in scores]).all(axis=0)
        tally.skip(_OVERFLOW, int((~is_finite).sum()))
        return summed([part[:, is_finite] for part in scores], targets[is_finite], weights[is_finite], np.empty(0))

    def _judge(self, blocks: list[Block], tally: Tally) -> tuple[Judged, np.ndarray]:
        """With a mask of the rows that were judged."""
        targets, weights = blocks[0].target, blocks[0].row_weights()
        predictions = np.array([model.predict(block) for model, block in zip(self.models, blocks, strict=True)])
        constants = np.full(len(targets), self.constant)
        if blocks[0].offsets is not None:
            constants *= np.exp(blocks[0].offsets)
        is_finite = np.isfinite(predictions).all(axis=0)
        if not is_finite.all():
            tally.skip(_OVERFLOW, int((~is_finite).sum()))
            targets, weights, constants = targets[is_finite], weights[is_finite], constants[is_finite]
            predictions = predictions.compress(is_finite, axis=1)
        return judge(self.models[0].family, targets, weights, predictions, constants), is_finite


@dataclass
class _Totals:
    card: Scorecard
    unknowns: list[Unknowns]
    by_group: np.ndarray  # as the sums of `GroupScores`, for all the first model's groups
    tally: Tally = field(default_factory=Tally)

    def add(self, piece: Piece, scored: Scored | None) -> None:
        self.tally.merge(Tally(sum(piece.lost.values()), piece.lost))
        if scored is not None:
            self.tally.merge(scored.tally)
            self.card.add(scored.judged)
            if scored.by_group is not None:
                self.by_group[:, scored.by_group.groups] += scored.by_group.sums
            for total, unknowns in zip(self.unknowns, scored.unknowns, strict=True):
                total.merge(unknowns)


def score(reader: Reader, rivals: Sequence[Rival], is_stopped: Callable[[], bool]) -> dict[str, Any]:
    """What `score --json` prints, for the rows up to the source's end or until `is_stopped`."""
    first = rivals[0]
    scorer = Scorer([rival.model for rival in rivals], first.constant)
    by_group = np.zeros((3, len(first.model.encoder.groups or ())))
    totals = _Totals(Scorecard(first.model.family.scores, len(rivals)), [Unknowns() for _ in rivals], by_group)
    with reader:
        decoder = _decoder(reader, [model.encoder.schema for model in scorer.models], is_stopped)
        check_keys(reader.source, decoder.request)
        histories = reader.going_on(decoder, [model.encoder for model in scorer.models])
        pieces = takewhile(lambda _: not is_stopped(), reader.pieces(decoder, Position(), histories=histories))
        calls = (None if piece is None else (piece, (scorer, decoder, piece)) for piece in pieces)
        with closing(reader.scheduler.ordered(Scorer.score_piece, calls)) as results:
            for piece, scored in filter(None, results):
                totals.add(piece, scored)
    _check_used(totals.tally, first.model.encoder.schema, reader.source)
    return _report(rivals, totals, decoder.schemas[0].weight)


def _decoder(reader: Reader, schemas: list[Schema], is_stopped: Callable[[], bool]) -> JointDecoder:
    """Rows have the weights of the first model's column, if the source has it, for all models alike."""
    first, *others = [schema.for_scoring(weight=None) for schema in schemas]
    decoder = JointDecoder([first, *others], reader.skips_bad_rows)
    weight = schemas[0].weight
    if weight is None:
        return decoder
    request = replace(decoder.request, others=True, new_keys=True, numeric=frozenset())
    batches = leading(reader.source, request, False, is_stopped)
    if folded(weight) not in {folded(name) for batch in batches for name in batch.columns}:
        return decoder
    return JointDecoder([schemas[0].for_scoring(weight), *others], reader.skips_bad_rows)


def _check_used(tally: Tally, schema: Schema, source: Source) -> None:
    if not tally.read:
        raise StreamregError(f"{source.name} has no rows; it needs a header and at least one row of data")
    if not tally.used:
        examples = [example for found in tally.examples.values() for example in found]
        hint = examples[0] if examples else f"each needs a value in the column {excerpt(schema.target)}"
        raise StreamregError(f"no row could be scored ({words.rows_line(tally.summary())}); {hint}")


def _constant(rival: Rival) -> float | dict[str, float]:
    if (classes := rival.model.classes) is None:
        return rival.constant
    return {classes.names[index]: float(rival.constant[index]) for index in classes.order}


def _report(rivals: Sequence[Rival], totals: _Totals, weight_column: str | None) -> dict[str, Any]:
    card, first = totals.card, rivals[0]
    schema = first.model.encoder.schema
    rows = totals.tally.summary()
    rows["skipped"].setdefault("missing target", 0)
    models = []
    for index, rival in enumerate(rivals):
        figures = {"path": rival.path, "weights": rival.model.source, **card.figures(index)}
        figures |= totals.unknowns[index].summary()
        if index:
            figures["difference"] = {key: found._asdict() for key, found in card.differences(index).items()}
        models.append(figures)
    if (groups := first.model.encoder.groups) is not None:
        counts, weights, losses = totals.by_group
        worst = worst_groups(groups, counts, losses / np.where(counts, weights, np.nan))
        models[0]["groups"] = {"column": groups.column, "count": int(np.count_nonzero(counts)), "worst": worst}
    report: dict[str, Any] = {"target": spell(schema.response), "rows": rows, "model": first.model.family.name}
    if schema.labels is not None:
        report["classes"] = schema.labels.summary()
    report |= model_options(first.model.family, schema)
    report |= {
        "metric": card.scores.metric,
        "weight": schema.weight and {"column": schema.weight, "used": weight_column is not None},
        "models": models,
        "constant": {"prediction": _constant(first), **card.of_constant()},
        "skipped_examples": totals.tally.examples,
    }
    return words.finite(report)
