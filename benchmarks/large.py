"""What a reading of `raucg-large`'s published replies found: `python benchmarks/large.py`.

data/labelled/README.md describes the labels.
"""

import pandas as pd

from counterspeech.drafting.slurs import first_slur
from counterspeech.files import LABELLED, RESULTS
from counterspeech.results.published_replies import replies_path

replies = pd.read_json(replies_path(RESULTS, "raucg", "raucg-large"), lines=True, dtype=False)
labels = pd.read_csv(LABELLED / "large.csv", dtype={"id": str})
found = {
    "get a fact": replies["evidence"] != "",
    "use their fact": labels["uses_evidence"].dropna(),
    "are sound": labels["verdict"].dropna() == "ok",
    "are specific": labels["specific"].dropna(),
    "hold a slur of our list": replies["reply"].map(first_slur) != "",
}
for name, flags in found.items():
    print(f"{flags.sum():.0f} of {len(flags)} {name}")
