"""Keeps the debates that answer a hostile post. The paper leaves that to its stance step, among far more debates.

A comment opposes its own thread, so under a post that defends a group, it attacks the group.
"""

import numpy as np

from counterspeech.data.groups import named_targets
from counterspeech.raucg.repository import Repository
from counterspeech.raucg.stance import StanceEncoder, in_favour

HOSTILE, FRIENDLY = 0.5, 0.5  # limits on the probability that a text is in favour of its target


def _under(repository: Repository, is_kept: np.ndarray) -> Repository:
    """The kept posts, with their comments and sentences, numbered anew."""
    comments = repository.comments[is_kept[repository.comments["post"].to_numpy(int)]]
    sentences = repository.sentences[repository.sentences["comment"].isin(comments.index)]
    posts = repository.posts[is_kept]
    return Repository(
        posts.reset_index(drop=True),
        comments.assign(post=posts.index.get_indexer(comments["post"])).reset_index(drop=True),
        sentences.assign(comment=comments.index.get_indexer(sentences["comment"])).reset_index(drop=True),
    )


def answering_hate(repository: Repository, stance: StanceEncoder) -> Repository:
    """Only the posts that are against their group. A sentence that is against a group itself is no evidence."""
    posts = repository.posts
    kept = _under(repository, in_favour(stance.embed(posts["target"].tolist(), posts["text"].tolist())) < HOSTILE)
    evidence = kept.evidence
    of_thread = kept.posts["target"].iloc[kept.comments["post"].iloc[evidence["comment"]]]
    targets = [[*named_targets(text), other][0] for text, other in zip(evidence["text"], of_thread, strict=True)]
    is_hostile = in_favour(stance.embed(targets, evidence["text"].tolist())) < FRIENDLY
    kept.sentences.loc[evidence.index[is_hostile], "verdict"] = "against the group"
    return kept
