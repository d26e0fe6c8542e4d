"""What a network learns to answer, one class for each kind. `run` and `eval` use them without torch."""

from tritlab.lab.tasks.base import Task
from tritlab.lab.tasks.classify import Classify
from tritlab.lab.tasks.detect import Detect
from tritlab.lab.tasks.keywords import Keywords
from tritlab.lab.tasks.regress import Regress
from tritlab.lab.tasks.segment import Segment

BY_NAME: dict[str, type[Task]] = {task.name: task for task in (Classify, Regress, Segment, Detect, Keywords)}

__all__ = ["BY_NAME", "Task"]
