"""How far a batch moves a monitor's time, from which windows and expiry are counted."""

from baserate.columns import events


class StreamTime:
    """Time is that of the newest event, and never runs ahead of the clock.

    An event from the future is stored, but moves nothing: the stream may be far behind the clock.
    If such events are all that comes, as with a wrong time zone, time follows the clock instead of
    standing still.
    """

    def __init__(self) -> None:
        self._id_ahead: str | None = None  # Of the last batch, if all of it was ahead of the clock.

    def reached_by(self, batch: events.Events) -> int | None:
        if not len(batch):
            return None
        clock = events.now()
        past = batch.time[batch.time <= clock]
        if len(past):
            self._id_ahead = None
            return int(past.max())
        ids_in_a_row = {*batch.ids, self._id_ahead} - {None}
        self._id_ahead = batch.ids[-1]
        return clock if len(ids_in_a_row) > 1 else None
