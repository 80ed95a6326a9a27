"""A sketch's summary of a Spark DataFrame, or of files that do not fit in memory."""

from baserate.columns.events import float_scores
from baserate.columns.row_spec import RowSpec
from baserate.engines.choice import Engine
from baserate.engines.chunk import Chunk
from baserate.engines.intake import Intake
from baserate.errors import InputError
from baserate.states import compiled
from baserate.states.summary import Summary


def scaled_summary(
    engine: Engine, spec: RowSpec, thresholds: tuple[float, ...], sign: float
) -> Summary:
    def summarise(chunk: Chunk) -> Summary:
        if len(chunk.scores) > 1:
            raise InputError("A sketch takes the scores of one model.")
        scores, own = float_scores(chunk.scores[0], lambda _: "The data"), chunk.others
        fast = compiled.worth_compiling(len(scores))
        return Summary.empty(thresholds).with_rows(
            chunk.label, sign * scores, own.get("weight"), own.get("count"), fast
        )

    with engine.opened(spec.data, spec.hints()) as source:
        return Intake.of(engine, source, spec, False, False, summarise, Summary.merged)[1]
