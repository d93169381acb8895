"""Fills the LLM judge's columns for RAUCG's published replies: `python benchmarks/llm_columns.py [SYSTEM ...]`.

The local judge rates each system's replies to the first 100 test posts. That takes about an hour on one core with
bf16. Ratings are kept as they are made, so a second run rates only new replies. The judge never rates its own model.
"""

import sys

from counterspeech.data.corpora import Corpora
from counterspeech.evaluation.llm_judge import LLM_METRICS, LOCAL, LOCAL_MODEL
from counterspeech.evaluation.provenance import self_judged
from counterspeech.evaluation.scoring import Scorer
from counterspeech.files import RESULTS
from counterspeech.results.published_replies import read_replies, replies_path
from counterspeech.results.store import METRICS, Results
from counterspeech.runs.stages import on_curve

POSTS = 100
ARMS = ("all-three", "no-evidence")  # the paper claims that evidence makes replies more factual and informative

corpora, scorer, published = Corpora("real"), Scorer.open(endpoint=LOCAL), Results()
systems = published.systems()
posts = corpora.raucg_posts().head(POSTS).set_index("id")[["hate_speech"]]
rated = [
    (place, about["study"], about["system"])
    for place, about in systems.iterrows()
    if (about["study"] == "raucg" and not on_curve(about["system"])) or about["system"] in ARMS
    if about["system"] in sys.argv[1:] or not sys.argv[1:]
    if not self_judged({**about, "llm": LOCAL_MODEL}, LLM_METRICS[0])
]
written = read_replies([replies_path(RESULTS, study, system) for _, study, system in rated], corpora)
for (place, study, system), replies in zip(rated, written, strict=True):
    ratings = scorer.scores(posts.join(replies["reply"], how="inner"), LLM_METRICS)
    scores = published.scores(study, system).drop(columns=list(LLM_METRICS), errors="ignore")
    scores = scores.join(ratings, on="item").filter(["item", "post", *METRICS["raucg"]])
    published.write_scores(study, system, scores)
    systems.loc[place, "llm"] = LOCAL_MODEL
    published.write_table("systems", systems)
    print(system, ratings.mean().round(3).to_dict(), flush=True)
published.write_summary(scorer.run.settings.metrics.resamples)
