import sys
from pathlib import Path

# Pages are served and opened as the benchmark does it.
sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))
