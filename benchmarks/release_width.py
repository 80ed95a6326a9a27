"""Are intervals on plain rows and on thinned negatives as narrow as the first release's?

Both versions get the same samples. The release is taken from this clone's history.
"""

import itertools
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from harness import markdown
from oracles import METRICS
from populations import Population

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from first_release import environment_of_release

TARGET = 1.1
TRIALS = 15
SHAPES = ("normal", "skewed", "ties", "thinned", "sampled")
AUCS = (0.7, 0.9, 0.99)
SIZES = {20: 1_000, 200: 2_000, 1_000: 20_000}  # Expected positives, and rows.
CELLS = list(itertools.product(SHAPES, AUCS, SIZES))
RELEASED = [name for name in METRICS if name not in ("youden", "eer", "fpr@recall=0.9")]


def widths():
    """Cells × trials × figures, by whichever baserate is first on the path."""
    import baserate as br

    rng = np.random.default_rng(0)
    for shape, auc, positives in CELLS:
        population = Population(shape, auc, positives / SIZES[positives])
        options = {"threshold": population.threshold, "prevalence": 0.01, "metrics": RELEASED}
        samples = (population.draw(SIZES[positives], rng) for _ in range(TRIALS))
        reports = (br.evaluate(**columns, **options)._results.metrics for columns in samples)
        yield [[np.nan if e.low is None else e.high - e.low for e in rows] for rows in reports]


def widths_by(environment):
    environment = environment | {"OPENBLAS_NUM_THREADS": "1"}
    output = subprocess.check_output([sys.executable, __file__, "--measure"], env=environment)
    return np.array(json.loads(output))


def main():
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        ours, released = pool.map(widths_by, (os.environ, environment_of_release(folder)))
    with np.errstate(invalid="ignore", divide="ignore"):
        ratios = np.nanmedian(np.where(ours == released, 1, ours / released), axis=1)
    rows = []
    for shape in SHAPES:
        of_shape = ratios[[cell[0] == shape for cell in CELLS]]
        over = f"{(of_shape > TARGET).sum()} of {of_shape.size}"
        rows.append([shape, f"{np.median(of_shape):.2f}×", f"{of_shape.max():.2f}×", over])
    print(markdown(["shape", "median", "widest", f"over {TARGET}×"], rows))
    for cell, of_cell in zip(CELLS, ratios, strict=True):
        if of_cell.max() > TARGET:
            print(*cell, f"{(of_cell > TARGET).sum()} over, up to {of_cell.max():.2f}×")
    sys.exit(bool(ratios.max() > TARGET))


if __name__ == "__main__":
    if "--measure" in sys.argv:
        print(json.dumps(list(widths())))
    else:
        main()
