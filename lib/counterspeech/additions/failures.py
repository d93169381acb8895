"""Extra examples for the guide: one-sentence replies that fail as a small decoder's do. The SROC judge sees none."""

import random
import re
from collections.abc import Sequence

import pandas as pd
import torch

from counterspeech.data.groups import named_targets
from counterspeech.data.text import sentences
from counterspeech.models.batching import similar_length_batches
from counterspeech.models.skipping import few
from counterspeech.progress import progress
from counterspeech.raucg.fitness import LanguageModel
from counterspeech.raucg.primed import Primed

OPINIONS = ("I believe that", "I think", "The fact is that", "It is important to understand that", "I agree that")
_NEGATION = re.compile(r"\b(is|are|was|were|do|does|did|should|must)(?: not|n['’]t)\b(?! (?:only|just|all)\b)")
_PROPER = re.compile(r"I\b|Muslim|Islam|Jew|LGBT|Afri|Asia|Europe|Brit|Roma")


def _mid_sentence(text: str) -> str:
    """The text without its opening capital, which would give the example away."""
    return text if _PROPER.match(text) else text[:1].lower() + text[1:]


def flipped(sentence: str) -> str:
    """The sentence without the "not" by which it denies something of a group, or nothing if it has none."""
    denial = _NEGATION.search(sentence)
    if not denial or not named_targets(sentence[: denial.start()]) or "?" in sentence:
        return ""
    return _NEGATION.sub(r"\1", sentence, count=1)


def continuations(writer: LanguageModel, posts: Sequence[str], seed: int) -> list[str]:
    """The sentence that the model writes next after each post, with no prompt to disagree."""
    torch.manual_seed(seed)
    contexts, written = [writer.context(post) for post in posts], [""] * len(posts)
    for batch in few(progress(list(similar_length_batches(contexts, 64)), desc="continuing posts", unit="batch")):
        primed = Primed(writer.model, [contexts[row] for row in batch])
        tokens = [primed.last]
        for _ in range(24):
            logits, likeliest = primed.advance(tokens[-1], torch.zeros_like(primed.last))[:, 0].topk(5)
            tokens.append(likeliest.gather(1, logits.softmax(-1).multinomial(1)))
        texts = writer.tokenizer.batch_decode(torch.cat(tokens[1:], 1), skip_special_tokens=True)
        for row, text in zip(batch, texts, strict=True):
            written[row] = [*sentences(" ".join(text.split())), ""][0]
    return written


def decoder_failures(pairs: pd.DataFrame, model: str, count: int, seed: int) -> pd.DataFrame:
    """Up to `count` examples in the shape of `counter_examples`. Each positive is one sentence of a person's reply."""
    if count < 2:
        return pd.DataFrame()
    rng = random.Random(seed)
    parts = pairs.assign(text=pairs["reference"].map(sentences)).explode("text").dropna(subset="text")
    parts = parts[[len(text.split()) >= 6 and bool(named_targets(text)) for text in parts["text"]]]
    parts = parts.sample(frac=1, random_state=seed).drop_duplicates("text").head(count // 2)
    good = pd.DataFrame({"post": parts["hate_speech"], "text": parts["text"], "key": parts["post"]})
    good = good.assign(target=parts["target"], label="counters", kind="human sentence").reset_index(drop=True)
    bad = good.assign(text=good["text"].map(flipped), label="fails", kind="denial removed")
    rest = bad.index[bad["text"] == ""]
    restated, continued = rest[: len(rest) // 4], rest[len(rest) // 4 :]
    bad.loc[restated, "text"] = [f"{rng.choice(OPINIONS)} {_mid_sentence(post)}" for post in bad["post"][restated]]
    bad.loc[continued, "text"] = continuations(LanguageModel(model, ""), bad["post"][continued].tolist(), seed)
    bad.loc[restated, "kind"], bad.loc[continued, "kind"] = "post as an opinion", "post continued"
    return pd.concat([good, bad], ignore_index=True).assign(quoted="")
