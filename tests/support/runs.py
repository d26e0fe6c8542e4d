"""What the tests of commands that train share."""

from contextlib import contextmanager
from unittest import mock

TINY = "epochs=2", "network.width=4"


def options(*words):
    """Put `--set` before each `KEY=VALUE`."""
    return [part for word in map(str, words) for part in (["--set", word] if "=" in word else [word])]


def assert_refused(outcome, message):
    assert (outcome.status, outcome.out) == (2, "")
    assert outcome.err.startswith("error: ")
    assert outcome.err.count("\n") == 1
    assert message in outcome.err, outcome.err


@contextmanager
def interrupting(trainer_class, after):
    """Press Ctrl-C once a trainer has so many epochs behind it."""
    epoch = trainer_class.train_epoch

    def interrupted(trainer, on_step):
        if len(trainer.history) == after:
            raise KeyboardInterrupt
        epoch(trainer, on_step)

    with mock.patch.object(trainer_class, "train_epoch", interrupted):
        yield
