"""Every ablation. An arm is a system and a change of settings."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from counterspeech.errors import unknown
from counterspeech.runs.store import Run, Variant

ALL = 10**9  # as k1 or k2, it keeps everything
UNSEEN = ("immigrants", "jews", "women", "lgbt+", "muslims")
SIZES = ("gpt2", "gpt2-medium", "gpt2-large")
SEEDS = ("", "-seed1", "-seed2")
_PREFIXES = ("prefix-strategy", "prefix-emotion", "rejected", "prefix-orpo", "tuned/hippro/hipo-dpo")
_COARL = ("tuned/hippro/coarl-explain", "tuned/hippro/coarl-answer", "tuned/hippro/coarl")
PRIMARY = "hippro-primary"  # it is made smaller only by lines of `smaller` that name it
ONLY_WHEN_NAMED = (PRIMARY, "raucg-size")  # neither paper has these studies, and they take many hours
# An arm that only repeats a row of `cpu`'s main table, for the other arms of its study to be compared with.
MAIN_ROWS = ("all-three", "ssf", "raucg-langevin:gpt2-medium", "gpt2-topk:gpt2-medium")
# study -> the stages that follow an arm's settings, beside its replies. The rest, judges included, are the run's own.
STUDIES = {
    "raucg-constraints": ("evidence",),
    "raucg-retrieval": ("repository", "index", "evidence"),
    "raucg-unseen": ("stance", "index", "evidence", "guide", "tuned/raucg/gpt2-ft", "tuned/raucg/dialogpt-ft"),
    "raucg-size": ("evidence",),
    "hippro-prefixes": _PREFIXES,
    PRIMARY: (*_PREFIXES, *_COARL),
}
OFF = {
    "fluency": {"energy.forward": 0.0, "energy.backward": 0.0},
    "knowledge": {"energy.knowledge": 0.0},
    "countering": {"energy.counter": 0.0},
}


@dataclass(frozen=True)
class Arm:
    study: str
    name: str
    system: str
    changes: Mapping[str, Any] = field(default_factory=dict)

    @property
    def replies(self) -> str:
        """The stage that holds its replies."""
        return f"replies/{self.study.split('-')[0]}/{self.system}"

    def within(self, run: Run) -> Variant:
        """The run at the ablations' smaller size, with this arm's changes."""
        smaller = run.settings.ablations.changes(self.study, shared=self.study != PRIMARY)
        return Variant(run, smaller | dict(self.changes), (*STUDIES[self.study], self.replies))


def _constraints() -> Iterator[tuple[str, Mapping[str, Any]]]:
    yield "all-three", {}
    for term in OFF:
        yield f"{term}-only", {name: 0.0 for other in OFF if other != term for name in OFF[other]}
    yield from ((f"no-{term}", OFF[term]) for term in OFF)
    yield "zero-steps", {"langevin.steps": 0}
    yield "no-evidence", {"retrieval.k3": 0}


def _retrieval() -> dict[str, Mapping[str, Any]]:
    by_chance = {"retrieval.fitness": "random"}
    every_post = {"retrieval.k1": ALL, "retrieval.min_sta": 0.0}
    return {
        "ssf": {},
        "no-stance": {**every_post, "retrieval.beta": 0.0},
        "no-semantics": {"retrieval.alpha": 0.0},
        "no-fitness": by_chance,
        "random-knowledge": {**every_post, "retrieval.k2": ALL, **by_chance},
        "fact-checks": {"knowledge.source": "fact-checks"},
    }


def _sizes() -> Iterator[Arm]:
    """RAUCG and its plain writer, on one model. As in the paper, that model also rates the evidence's fitness."""
    for size in SIZES:
        model = dict.fromkeys(
            ("raucg.model", "retrieval.fitness_model", "baselines.gpt2_model"), f"openai-community/{size}"
        )
        yield from (Arm("raucg-size", f"{system}:{size}", system, model) for system in ("raucg-langevin", "gpt2-topk"))


def _seed(run: Run, repeat: int) -> dict[str, int]:
    return {"seed": (run.settings.seed + repeat) % 2**32} if repeat else {}


def _flat(run: Run) -> dict[str, Any]:
    """One prefix, as long as the two stacked ones together."""
    return {"hippro.hierarchy": False, "hippro.prefix_tokens": 2 * run.settings.hippro.prefix_tokens}


def _primary(run: Run) -> Iterator[Arm]:
    """HiPPrO, and its rivals in the primary tests. CoARL gets as many passes over the data."""
    values = run.settings.flat() | run.settings.ablations.changes(PRIMARY, shared=False)
    passes = sum(values[f"hippro.{stage}.epochs"] for stage in ("strategy", "emotion", "orpo"))
    equal = {"explain.model": values["hippro.model"], "answer.epochs": passes, "answer.checks": math.ceil(2 * passes)}
    ways: dict[str, tuple[str, Mapping[str, Any]]] = {
        "orpo": ("hippro", {}),
        "control": ("hippro", {"hippro.epsilon": 0.0}),
        "coarl": ("coarl", {f"baselines.coarl.{name}": value for name, value in equal.items()}),
        "stacked": ("hipo", {}),
        "flat": ("hipo", _flat(run)),
        "late-flat": ("hipo", _flat(run) | {"hippro.hierarchy": True, "hippro.stack": False}),
    }
    for repeat, ending in enumerate(SEEDS):
        same_rates = {"hippro.rate_seed": run.settings.seed} if repeat and values["hippro.rate_factors"] else {}
        for way, (system, own) in ways.items():
            yield Arm(PRIMARY, f"primary-{way}{ending}", system, {**own, **_seed(run, repeat), **same_rates})


def _prefixes(run: Run) -> Iterator[tuple[str, str, Mapping[str, Any]]]:
    yield "orpo", "hippro", {}
    yield "dpo", "hipo-dpo", {}
    for repeat, ending in enumerate(SEEDS):
        yield f"stacked{ending}", "hipo", _seed(run, repeat)
        yield f"flat{ending}", "hipo", _flat(run) | _seed(run, repeat)
    yield from ((f"tokens-{count}", "hipo", {"hippro.prefix_tokens": count}) for count in (5, 7, 10))
    yield "decoder-only", "hipo", {"hippro.encoder_prefix": False}


def every_arm(run: Run) -> list[Arm]:
    return [
        *(Arm("raucg-constraints", name, "raucg-langevin", own) for name, own in _constraints()),
        *(Arm("raucg-retrieval", name, "raucg-langevin", own) for name, own in _retrieval().items()),
        *(
            Arm("raucg-unseen", f"{system}:{target}", system, {"data.unseen": target})
            for target in UNSEEN
            for system in ("raucg-langevin", "gpt2-ft", "dialogpt-ft")
        ),
        *_sizes(),
        *(Arm("hippro-prefixes", *arm) for arm in _prefixes(run)),
        *_primary(run),
    ]


def chosen_arms(run: Run) -> list[Arm]:
    """Those that `ablations.arms` names, alone or by their study. If it is empty, all but those `ONLY_WHEN_NAMED`.

    An arm that takes its learning rates from its first seed brings that seed's arm with it.
    """
    arms, asked = every_arm(run), run.settings.ablations.arms
    valid = ["none", *STUDIES, *(arm.name for arm in arms)]
    for name in asked:
        if name not in valid:
            raise unknown("arm", name, valid)
    for study, _, _ in run.settings.ablations.by_study():
        if study and study not in STUDIES:
            raise unknown("study", study, STUDIES)
    asked = asked or [study for study in STUDIES if study not in ONLY_WHEN_NAMED]
    named = [arm for arm in arms if arm.name in asked or arm.study in asked]
    firsts = {arm.name.rpartition("-")[0] for arm in named if "hippro.rate_seed" in arm.changes}
    named = [arm for arm in arms if arm in named or arm.name in firsts]
    return [arm for arm in named if arm.study.split("-")[0] in run.settings.run.studies]
