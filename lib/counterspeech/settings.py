"""Typed settings. A profile is a TOML file of them; `settings.csv` says what each one does."""

import os
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from counterspeech.errors import UserError, unknown
from counterspeech.models.hub import LOCAL_JUDGE

PROFILES = Path(__file__).parent / "profiles"
PUBLIC_KNOWLEDGE = ("cmv", "fact-checks", "facts")
LONG_STRATEGIES = ("informative", "positive")  # people's replies are longest for these

Count = Annotated[int, Field(gt=0)]
Limit = Annotated[int, Field(ge=0)]  # 0 means no limit
Positive = Annotated[float, Field(gt=0)]
Weight = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Tokens = Annotated[int, Field(ge=8, le=250)]  # a post and a reply together must fit 512 positions
WHOLE_MODEL = -1  # as a rank: no adapter, as the model itself trains


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)


class Training(Section):
    epochs: Positive
    learning_rate: Positive
    batch_size: Count
    checks: Count
    dev_examples: Count


class Adapter(Training):
    model: str
    rank: Annotated[int, Field(ge=WHOLE_MODEL)]
    max_tokens: Tokens

    @model_validator(mode="after")
    def _trains(self) -> Self:
        if not self.rank:
            raise UserError(f"A rank of 0 would train nothing of {self.model}. Give 1 or more, or -1 to train it all.")
        return self


class ByExamples(Adapter):
    examples: Count


class Quick(ByExamples):
    skip: Limit = 0
    eight_bit: bool = False


class Sroc(Quick):
    wider: Share = 0.0


class Attributes(Adapter):
    dropout: Annotated[float, Field(ge=0, lt=1)]
    emotion_weight: Positive


class Guide(ByExamples):
    failures: Limit
    failures_model: str


class RunOptions(Section):
    pretrained: bool
    reuse: str
    systems: list[str]
    studies: list[Literal["raucg", "hippro"]]
    precision: Literal["auto", "fp32", "bf16"]
    metrics: list[str]
    slow: bool


class Data(Section):
    source: Literal["real", "sample"]
    file: str
    unseen: str
    test_file: str
    columns: list[str]


class KnowledgeSettings(Section):
    source: str
    dump: list[str]
    posts_per_query: Count
    max_harm: Share
    min_words: Count
    max_words: Count


class Stance(ByExamples):
    temperature: Positive
    side_weight: Weight
    group_share: Share


class Retrieval(Section):
    encoder: str
    hostile_only: bool
    min_sta: Share
    alpha: Weight
    beta: Weight
    k1: Count
    k2: Count
    k3: Limit
    fitness: Literal["perplexity", "contrast", "random"]
    fitness_model: str
    min_sound: Share


class HitRate(Section):
    queries: Count
    model: str
    layer: Count


class Raucg(Section):
    model: str
    prompt: str
    posts: Limit
    batch_size: Count


class EnergyWeights(Section):
    forward: Weight
    backward: Weight
    knowledge: Weight
    counter: Weight
    gamma: Positive
    tau: Positive
    top_k: Count
    margin: Weight


class Langevin(Section):
    steps: Limit
    step_size: Positive
    length: Annotated[int, Field(ge=4, le=200)]
    chains: Count
    posts: Limit
    batch_size: Count
    curve: list[Limit]
    curve_posts: Count


class Large(Section):
    model: str
    eight_bit: bool
    batch_size: Count


class Search(Section):
    model: str
    examples: list[Annotated[list[str], Field(min_length=2, max_length=2)]]
    sentences: Count
    beams: Count
    min_tokens: Count
    max_tokens: Annotated[int, Field(ge=4, le=200)]
    safety: Weight
    banned_words: list[str]
    counter: Weight


class Generation(Section):
    max_new_tokens: Count
    batch_size: Count = 32
    no_repeat: Limit = 0
    no_echo: Limit = 0
    long_tokens: Limit = 0

    def shortest(self, strategy: str) -> int:
        return self.long_tokens if strategy in LONG_STRATEGIES else 0


class Selection(Section):
    samples: Count
    temperature: Positive
    top_k: Count


class Recheck(Section):
    soundness: Weight
    rounds: Count


class Speed(Section):
    posts: Count
    plain_steps: Count
    comments: Count
    rows: Count
    padded_tokens: Count


class Dpo(Training):
    beta: Positive


class Hippro(Section):
    model: str
    large_model: str = "google/flan-t5-large"
    prefix_tokens: Count
    hierarchy: bool
    stack: bool
    encoder_prefix: bool
    max_input_tokens: Annotated[int, Field(ge=16)]  # the strategy and the emotion must leave room for a post
    max_reply_tokens: Count
    train_rows: Limit
    pair_rows: Limit
    preference_rows: Limit
    test_rows: Limit
    epsilon: Weight
    rate_factors: list[Positive] = []
    rate_seed: Annotated[int, Field(ge=-1, lt=2**32)] = -1
    strategy: Training
    emotion: Training
    orpo: Training
    dpo: Dpo
    generation: Generation
    selector: Adapter
    select: Selection
    recheck: Recheck


class Ways(Section):
    beams: Count
    top_k: Count
    top_p: Annotated[float, Field(gt=0, le=1)]
    temperature: Positive


class Tuning(Training):
    model: str
    rank: Annotated[int, Field(ge=WHOLE_MODEL)] = 0
    tokens: Limit = 0

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if bool(self.rank) == bool(self.tokens):
            raise UserError(f"Tuning {self.model} needs an adapter's rank or a prefix's tokens. Set the other to 0.")
        return self


class Autoencoder(Training):
    words: Count
    width: Annotated[int, Field(ge=2)]
    code: Count
    kl_weight: Weight
    word_dropout: Share


class Gps(Section):
    vae: Autoencoder
    samples: Count
    temperature: Positive
    pruning_model: str
    unjudged: bool
    selection: Training


class Reinforcement(Training):
    samples: Annotated[int, Field(ge=2)]
    top_k: Count
    max_new_tokens: Count
    kl_weight: Weight


class Coarl(Section):
    explain: Tuning
    answer: Training
    reinforce: Reinforcement


class Chats(Section):
    model: str
    more_models: list[str]
    endpoint: str
    served: list[str]

    @model_validator(mode="after")
    def _both_or_neither(self) -> Self:
        if bool(self.endpoint) != bool(self.served):
            raise UserError("baselines.chat needs both an endpoint and the names of models served there, or neither.")
        return self


class BaselineSettings(Section):
    gpt2_model: str
    t0_model: str
    flan_model: str
    chat: Chats
    examples: Count
    generation: Generation
    ban_echo: bool
    force_length: bool = True
    max_reply_tokens: Count
    rate_factors: list[Positive] = []
    wordings: Annotated[int, Field(ge=1, le=3)] = 1
    dev_rows: Limit = 96
    ways: Ways
    gpt2_ft: Tuning
    dialogpt_ft: Tuning
    prefix_t5: Tuning
    prefix_bart: Tuning
    prefix_causal: Tuning
    more_causal_models: list[str]
    gps: Gps
    coarl: Coarl


class Judges(Section):
    sroc: Sroc
    sound: Quick
    attributes: Attributes
    toxicity: ByExamples
    grammar: ByExamples
    test_examples: Count
    checked_posts: Count


class Metrics(Section):
    bertscore_model: str
    bertscore_layer: Count
    cosim_model: str
    likelihood_model: str
    toxicity_model: str
    toxicity_label: str
    control_posts: Count
    llm_rows: Count
    resamples: Count


class Llm(Section):
    endpoint: str
    model: str
    timeout: Positive
    retries: Limit
    concurrency: Count
    max_tokens: Count

    @model_validator(mode="after")
    def _both_or_neither(self) -> Self:
        if bool(self.endpoint) != bool(self.model) and self.endpoint != "local":
            raise UserError("The LLM judge needs both an endpoint and the name of a model there, or neither.")
        return self

    def local_models(self) -> list[str]:
        """The judge's model, if it runs on this machine."""
        return [self.model or LOCAL_JUDGE] if self.endpoint == "local" else []


class Ratings(Section):
    raters: Count
    posts: Count
    systems: list[str]
    rows: Count
    rivals: list[str]


class Ablations(Section):
    arms: list[str]
    smaller: list[str]

    def by_study(self) -> Iterator[tuple[str, str, Any]]:
        """Each entry of `smaller`, `[study:]name=value`, in its three parts."""
        for text in self.smaller:
            study = text.partition("=")[0].rpartition(":")[0]
            yield study.strip(), *parse_override(text.removeprefix(f"{study}:"))

    def changes(self, study: str = "", shared: bool = True) -> dict[str, Any]:
        """Those that hold for this study, or for any. Without `shared`, only those that name it."""
        mine = ("", study) if shared else (study,)
        return {name: value for own, name, value in self.by_study() if not study or own in mine}

    def every_change(self) -> list[tuple[str, Any]]:
        """Each name with its value, as often as the studies give it one."""
        return [(name, value) for _, name, value in self.by_study()]


class Drafting(Section):
    names_model: str
    batch_size: Count


class Instruct(Section):
    model: str
    eight_bit: bool
    batch_size: Count
    samples: Count
    temperature: Positive
    max_new_tokens: Count


class Settings(Section):
    seed: Annotated[int, Field(ge=0, lt=2**32)]
    run: RunOptions
    data: Data
    screen: ByExamples
    knowledge: KnowledgeSettings
    stance: Stance
    retrieval: Retrieval
    hit_rate: HitRate
    guide: Guide
    reverse: ByExamples
    raucg: Raucg
    energy: EnergyWeights
    langevin: Langevin
    search: Search
    large: Large
    hippro: Hippro
    baselines: BaselineSettings
    checker: Quick
    judges: Judges
    metrics: Metrics
    llm: Llm
    ablations: Ablations
    ratings: Ratings
    speed: Speed
    drafting: Drafting
    instruct: Instruct

    def flat(self) -> dict[str, Any]:
        """Every setting under its dotted name."""
        return dict(_flatten(self.model_dump()))


def _flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _types(section: type[BaseModel] = Settings, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, field in section.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from _types(field.annotation, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", field.annotation


def default_profile() -> str:
    return os.environ.get("COUNTERSPEECH_PROFILE") or "demo"


def profile_name(profile: str) -> str:
    """The profile as it is spelt here: `CPU` is `cpu`. A file's name stays as it is."""
    return profile.lower() if profile.lower() in _shipped_profiles() else profile or profile_name(default_profile())


def _shipped_profiles() -> dict[str, Path]:
    return {path.stem: path for path in PROFILES.glob("*.toml")}


def _profile_values(
    profile: str, trained: Mapping[str, Any], folder: Path = Path(), seen: tuple[Path, ...] = ()
) -> dict[str, Any]:
    """A profile's values, over those of the profile that it `extends` (`cpu` unless it says otherwise)."""
    shipped, profile = _shipped_profiles(), profile_name(profile)
    path = shipped.get(profile, folder / profile).resolve()
    if not path.is_file():
        raise UserError(f"There is no profile file {path}.") if path.suffix else unknown("profile", profile, shipped)
    if path in seen:
        raise UserError(f"The profile {path} extends itself.")
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UserError(f"{path} is not valid UTF-8 TOML: {error}") from error
    parent = values.pop("extends", "cpu")
    inherited = {} if profile == "cpu" else _profile_values(str(parent), trained, path.parent, (*seen, path))
    return inherited | dict(_flatten(values)) | dict(trained if profile == "demo" else {})


def parse_override(text: str) -> tuple[str, Any]:
    """`name=value` from a command line. The setting's type decides how the value is read."""
    name, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise UserError(f"A setting is written name=value, as in langevin.steps=50, but got {text!r}.")
    kind = dict(_types()).get(name)
    if kind is str:
        return name, value
    try:
        return name, tomllib.loads(f"value = {value.lower() if kind is bool else value}")["value"]
    except tomllib.TOMLDecodeError:
        return name, [part.strip() for part in value.split(",") if part.strip()] if get_origin(kind) is list else value


def names_model(name: str) -> bool:
    return name.endswith(("model", "encoder")) and name != "llm.model"


def _absolute(name: str, value: Any) -> Any:
    """A setting that names a file or folder keeps its meaning when a notebook runs in another folder."""
    if name == "knowledge.dump" and isinstance(value, list):
        return [_absolute("data.file", part) for part in value]
    if name.endswith("_models") and isinstance(value, list):
        return [_absolute("model", part) for part in value]
    if not (value and isinstance(value, str)):
        return value
    is_path = name in ("data.file", "data.test_file", "run.reuse") or (names_model(name) and Path(value).is_dir())
    is_path |= name == "knowledge.source" and value not in PUBLIC_KNOWLEDGE
    return str(Path(value).expanduser().absolute()) if is_path else value


def load_settings(
    profile: str = "", overrides: Mapping[str, Any] | None = None, trained: Mapping[str, Any] | None = None
) -> Settings:
    """The profile's settings with `overrides` (dotted names) on top. Anything unknown or ill-typed is refused.

    The values in `trained` replace those of `demo`, which are small only so that it trains quickly.
    """
    if not isinstance(overrides, Mapping | None):
        raise UserError(f"overrides must be a dictionary such as {{'langevin.steps': 50}}, but got {overrides!r}.")
    valid = dict(_types())
    nested: dict[str, Any] = {}
    for name, value in (_profile_values(profile, trained or {}) | dict(_flatten(overrides or {}))).items():
        if name not in valid:
            raise unknown("setting", name, valid)
        *sections, last = name.split(".")
        section = nested
        for part in sections:
            section = section.setdefault(part, {})
        section[last] = _absolute(name, value)
    try:
        return Settings.model_validate(nested)
    except ValidationError as error:
        faults = [f"{'.'.join(map(str, e['loc']))} = {e['input']!r}: {e['msg']}." for e in error.errors()]
        raise UserError("Bad setting " + " ".join(faults)) from None
