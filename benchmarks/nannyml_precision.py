"""Prints NannyML's estimate (CBPE) of precision for each chunk. no_labels.py runs it."""

import json
import os
import sys

os.environ["NML_DISABLE_USAGE_LOGGING"] = "1"

import nannyml
import numpy as np
import pandas as pd


def frame(score):
    return pd.DataFrame({"score": score, "alarm": (score >= 0.5).astype(int)})


rows = np.load(sys.argv[1])
estimator = nannyml.CBPE(
    y_pred_proba="score",
    y_pred="alarm",
    y_true="label",
    metrics=["precision"],
    chunk_size=int(sys.argv[2]),
    problem_type="classification_binary",
)
estimator.fit(frame(rows["score"]).assign(label=rows["label"].astype(int)))
estimates = estimator.estimate(frame(rows["field"])).filter(period="analysis").to_df()
print(json.dumps(estimates["precision", "value"].tolist()))
