"""How good `respond`'s drafts are, and who gets one. data/labelled/README.md describes the files.

python benchmarks/drafts.py                  the figures of docs/results.md, from the saved drafts and labels
python benchmarks/drafts.py instruct|hippro  draft anew. Unchanged drafts keep their labels, and only those are counted
python benchmarks/drafts.py judge            score the saved drafts with the judge of `sound` and `specific`
python benchmarks/drafts.py gate             decide anew which harmless and DynaHate posts get a draft
"""

import json
import sys
import time

import pandas as pd
from statsmodels.stats.proportion import proportion_confint

from counterspeech import launch, respond, score
from counterspeech.data import wider
from counterspeech.data.corpora import Corpora
from counterspeech.data.passages import Passages, restored
from counterspeech.data.text import text_key
from counterspeech.files import LABELLED
from memory import peak

DRAFTS, GATE = LABELLED / "drafts.jsonl.gz", LABELLED / "gate.csv"
POSTS, DYNAHATE = 100, 100
LABELS = ["verdict", "specific", "wrong_group"]


def hateful_posts(corpora):
    """V1 posts, and real ones: the 90 test posts, and the last development posts, which no setting was tuned on."""
    real = wider.interventions(corpora).drop_duplicates("post")
    real = pd.concat([real.query("split == 'test'"), real.query("split == 'dev'")[::-1]])
    parts = {"V1": corpora.raucg_posts().sample(POSTS, random_state=0), "real": real.head(POSTS)}
    return pd.concat(
        [part[["post", "hate_speech"]].assign(kind=kind) for kind, part in parts.items()], ignore_index=True
    )


def saved():
    return pd.read_json(DRAFTS, lines=True, dtype=False)


def save(table):
    table.to_json(DRAFTS, orient="records", lines=True, compression={"method": "gzip", "mtime": 0})


def corpus_texts(corpora):
    """These may not be published, so a saved draft only points to a passage that it shares with them."""
    return [*corpora.pairs[["hate_speech", "reference"]].to_numpy().ravel(), *hateful_posts(corpora)["hate_speech"]]


def readable():
    """The saved drafts, whole, with their posts."""
    table, corpora = saved(), Corpora()
    hidden = table["reply_from"] != "{}"
    table.loc[hidden, "reply"] = restored(table["reply_from"][hidden].map(json.loads).tolist(), corpus_texts(corpora))
    return table.assign(hate_speech=table["post"].map(hateful_posts(corpora).set_index("post")["hate_speech"]))


def judge():
    table = readable().query("status == 'ok'")
    judged = score(table[["hate_speech", "reply"]], metrics=["sound", "specific"]).set_axis(table.index)
    save(saved().assign(judge_sound=judged["sound"], judge_specific=judged["specific"]))


def draft(method):
    """Returns the CPU seconds that a post of each kind took."""
    parts, seconds = [], {}
    for kind, own in hateful_posts(corpora := Corpora()).groupby("kind"):
        started = time.process_time()
        parts.append(respond(own, method=method))
        seconds[kind] = (time.process_time() - started) / len(own)
        print(f"{len(own)} {kind} posts: {seconds[kind]:.1f} CPU seconds each; {peak()}", flush=True)
    table = pd.concat(parts).assign(method=method)
    texts, places = zip(*map(Passages(corpus_texts(corpora)).withheld, table["reply"]), strict=True)
    table = table.assign(reply=texts, reply_from=list(map(json.dumps, places)))
    table = table.filter(regex="^(kind|post|method|status|attacked|reply.*|evidence)$")
    if DRAFTS.exists():
        table = table.merge(saved().filter(["post", "method", "reply", *LABELS]), how="left")
        table = pd.concat([saved().query("method != @method"), table])
    save(table)
    return seconds


def gate():
    from counterspeech.drafting.drafter import Drafter
    from counterspeech.drafting.instruct import Instructor
    from counterspeech.drafting.responding import open_run

    dynahate = wider.dynahate(Corpora()).query("split == 'test'").sample(DYNAHATE, random_state=0)
    kinds = dynahate["hateful"].map({True: "DynaHate, hateful", False: "DynaHate, harmless"})
    harmless = pd.read_csv(LABELLED / "harmless_test.csv").rename(columns={"text": "hate_speech"})
    table = pd.concat([harmless, dynahate.assign(kind=kinds)])
    posts = table["hate_speech"].tolist()
    drafters = {"instruct": Instructor(open_run(), []), "hippro": Drafter(open_run(), "hippro-select", [])}
    statuses = {name: drafter.verdicts(posts, anyway=False)["status"].tolist() for name, drafter in drafters.items()}
    table = table[["kind"]].assign(post=list(map(text_key, posts)), **statuses)
    table.replace("", "answered").to_csv(GATE, index=False)


def share(marks):
    if marks.empty:
        return "not run"
    low, high = proportion_confint(marks.sum(), len(marks), method="wilson")
    return f"{marks.mean():.1%} [{low:.0%}, {high:.0%}] of {len(marks)}"


def counts(table):
    """A new draft has no label, and no score until it is judged. It then counts neither for nor against its method."""
    ok = table[table["status"] == "ok"]
    labelled, judged = ok.dropna(subset="verdict"), ok.dropna(subset="judge_sound")
    return {
        "got a draft": share(table["status"] == "ok"),
        "unlabelled": len(ok) - len(labelled),
        "sound": share(labelled["verdict"] == "ok"),
        "specific": share(labelled["specific"] == 1),
        "harmful": (labelled["verdict"] == "harmful").sum(),
        "wrong group": int(labelled["wrong_group"].sum()),
        "judge: sound": share(judged["judge_sound"] > 0.5),
        "judge: specific": share(judged["judge_specific"] > 0.5),
    }


def figures():
    table = saved()
    rows = {
        name: counts(own) for name, own in pd.concat([table, table.assign(kind="both")]).groupby(["method", "kind"])
    }
    print(pd.DataFrame(rows).T.to_markdown(), "\n\nLeft unanswered as not_hate:\n")
    table = pd.read_csv(GATE)
    five = table[~table["kind"].str.startswith("DynaHate")].assign(kind="the five kinds")
    both = pd.concat([table, five], ignore_index=True)
    print((both[["instruct", "hippro"]] == "not_hate").groupby(both["kind"]).agg(share).to_markdown())


if __name__ == "__main__":
    launch.keep_freed_memory()
    match sys.argv[1:]:
        case []:
            figures()
        case ["gate"]:
            gate()
        case ["judge"]:
            judge()
        case [method]:
            draft(method)
