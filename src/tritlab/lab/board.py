"""TensorBoard logs, where TensorBoard is installed."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tritlab.disk import file_errors
from tritlab.lab.tasks.metrics import Metric
from tritlab.lab.trainer import Epoch


@contextmanager
def logging_to(folder: Path | None, history: list[Epoch], metric: Metric) -> Iterator[Callable[[], None]]:
    """Yield the function that logs the latest epoch of `history`. A resumed run's log is written anew."""
    if folder is None or find_spec("tensorboard") is None:
        yield lambda: None
        return
    from tensorboard.compat.proto.event_pb2 import Event, SessionLog
    from tensorboard.compat.proto.summary_pb2 import Summary
    from tensorboard.summary.writer.record_writer import RecordWriter

    path = folder / f"events.out.tfevents.{time.time():.6f}"

    def append(*events: Any) -> None:
        # SummaryWriter would do this on a thread, which dies on a full disk with a traceback of its own.
        with file_errors("write", folder), path.open("ab") as file:
            for event in events:
                event.wall_time = time.time()
                RecordWriter(file).write(event.SerializeToString())

    def epoch(number: int) -> Any:
        values = []
        for name, figure in history[number - 1].as_record(metric).items():
            if isinstance(figure, dict):
                values += [Summary.Value(tag=f"{name}/{layer}", simple_value=own) for layer, own in figure.items()]
            elif figure is not None:
                values.append(Summary.Value(tag=name, simple_value=figure))
        return Event(step=number, summary=Summary(value=values))

    with file_errors("create", folder):
        folder.mkdir(exist_ok=True)
    restart = Event(step=1, session_log=SessionLog(status=SessionLog.START))  # which hides what earlier files hold
    append(Event(file_version="brain.Event:2"), restart, *map(epoch, range(1, len(history) + 1)))
    yield lambda: append(epoch(len(history)))
