"""Sets blind labels of RAUCG and its rival beside the judges': `python benchmarks/sampler_readings.py`."""

import pandas as pd

from counterspeech.files import LABELLED
from counterspeech.results.statistics import compare, counted
from counterspeech.results.store import Results

labels = pd.read_csv(LABELLED / "sampler.csv", dtype={"item": str})
labels = labels.assign(opposes=labels["fault"] != "sides").rename(columns={"sound": "read as sound"})
scores = counted(Results().study("raucg")[0])[["system", "item", "post", "sound", "sroc"]]
both = labels.merge(scores, on=["system", "item"], validate="one_to_one")
columns = ["read as sound", "sound", "opposes", "sroc"]
both[columns] = both[columns].astype(float)
print(both.groupby("system")[columns].mean().round(2), end="\n\n")
print(compare(both, columns, against="gpt2-topk")[["metric", "difference", "low", "high", "n"]].round(2), end="\n\n")
print(pd.crosstab(both["system"], both["fault"]))
