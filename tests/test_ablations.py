import pandas as pd
import pytest
import torch

from counterspeech.ablations.arms import chosen_arms, every_arm
from counterspeech.ablations.tables import asks_the_usual_emotion, by_seed, by_size, papers_lead, seed_ranges
from counterspeech.data.corpora import Corpora
from counterspeech.data.groups import named_targets
from counterspeech.errors import UserError
from counterspeech.files import PRETRAINED, read_json
from counterspeech.hippro.training import new_prefix, stacked_prefix
from counterspeech.results.findings import Findings
from counterspeech.results.statistics import compare
from counterspeech.results.store import Results
from counterspeech.results.tables import found_differences
from counterspeech.runs.checks import check_roles
from counterspeech.runs.plan import make_plan
from counterspeech.runs.stages import STAGES
from counterspeech.runs.store import Run

T5 = "google/flan-t5-small"
FLUENCY = {"energy.forward", "energy.backward"}
WRITERS = {"raucg.model", "retrieval.fitness_model", "baselines.gpt2_model"}
LANGEVIN, HIPO = "replies/raucg/raucg-langevin", "replies/hippro/hipo"
PREFIXES = {"prefix-strategy", "prefix-emotion", HIPO}
HIPPRO = "replies/hippro/hippro"
ORPO = {"rejected", "prefix-orpo", HIPPRO}
COARL = {
    "replies/hippro/coarl",
    *(f"tuned/hippro/coarl{part}" for part in ("", "-explain", "-answer")),
    "guide",
    "screen",
}
# arm -> the arm that it is compared with, the settings in which they differ, and the stages that they do not share
EXPECTED = {
    "fluency-only": ("all-three", {"energy.knowledge", "energy.counter"}, {LANGEVIN}),
    "knowledge-only": ("all-three", {*FLUENCY, "energy.counter"}, {LANGEVIN}),
    "countering-only": ("all-three", {*FLUENCY, "energy.knowledge"}, {LANGEVIN}),
    "no-fluency": ("all-three", FLUENCY, {LANGEVIN}),
    "no-knowledge": ("all-three", {"energy.knowledge"}, {LANGEVIN}),
    "no-countering": ("all-three", {"energy.counter"}, {LANGEVIN}),
    "zero-steps": ("all-three", {"langevin.steps"}, {LANGEVIN}),
    "no-evidence": ("all-three", {"retrieval.k3"}, {"evidence", LANGEVIN}),
    "no-stance": ("ssf", {"retrieval.k1", "retrieval.min_sta", "retrieval.beta"}, {"evidence", LANGEVIN}),
    "no-semantics": ("ssf", {"retrieval.alpha"}, {"evidence", LANGEVIN}),
    "no-fitness": ("ssf", {"retrieval.fitness"}, {"evidence", LANGEVIN}),
    "random-knowledge": ("no-fitness", {"retrieval.k1", "retrieval.min_sta", "retrieval.k2"}, {"evidence", LANGEVIN}),
    "fact-checks": ("ssf", {"knowledge.source"}, {"repository", "index", "evidence", LANGEVIN}),
    "orpo": ("stacked", set(), {"rejected", "prefix-orpo", "replies/hippro/hippro"}),
    "dpo": ("orpo", set(), {"tuned/hippro/hipo-dpo", "replies/hippro/hipo-dpo"}),
    "flat": ("stacked", {"hippro.hierarchy", "hippro.prefix_tokens"}, PREFIXES),
    "decoder-only": ("stacked", {"hippro.encoder_prefix"}, PREFIXES),
    **{f"tokens-{n}": ("stacked", {"hippro.prefix_tokens"}, PREFIXES) for n in (5, 7, 10)},
    **{f"{kind}-seed{n}": (kind, {"seed"}, PREFIXES) for kind in ("stacked", "flat") for n in (1, 2)},
    **{
        f"primary-{way}{seed}": (f"primary-{other}{seed}", settings, stages)
        for seed in ("", "-seed1", "-seed2")
        for way, (other, settings, stages) in {
            "control": ("orpo", {"hippro.epsilon"}, {"prefix-orpo", HIPPRO}),
            "coarl": ("orpo", set(), COARL),
            "flat": ("stacked", {"hippro.hierarchy", "hippro.prefix_tokens"}, PREFIXES),
            "late-flat": ("stacked", {"hippro.stack", "hippro.prefix_tokens"}, PREFIXES),
            "stacked": ("orpo", set(), {HIPO}),
        }.items()
    },
    **{f"primary-orpo-seed{n}": ("primary-orpo", {"seed"}, PREFIXES - {HIPO} | ORPO) for n in (1, 2)},
    **{
        f"{system}:{target}": (f"{system}:jews", {"data.unseen"}, {*stages, f"replies/raucg/{system}"})
        for target in ("immigrants", "women", "lgbt+", "muslims")
        for system, stages in {
            "raucg-langevin": {"stance", "index", "guide", "evidence"},
            "gpt2-ft": {"tuned/raucg/gpt2-ft"},
            "dialogpt-ft": {"tuned/raucg/dialogpt-ft"},
        }.items()
    },
    **{
        f"{system}:{size}": (f"{system}:gpt2-medium", WRITERS, {*stages, f"replies/raucg/{system}"})
        for size in ("gpt2", "gpt2-large")
        for system, stages in {"raucg-langevin": {"evidence"}, "gpt2-topk": set()}.items()
    },
}


def keys(run, name):
    """The key of a stage, and of all that it rests on."""
    below = [keys(run, need) for need in run.stages[name].needs if name not in run.inherited]
    return {name: run.key(name)} | {stage: key for own in below for stage, key in own.items()}


@pytest.mark.parametrize("pretrained", [False, True])
def test_each_arm_changes_only_what_it_should(tmp_path, pretrained):
    run = Run("cpu", tmp_path, {"run.pretrained": pretrained}, borrow=False)
    arms = {arm.name: arm for arm in every_arm(run)}
    assert set(arms) == {*EXPECTED, *(other for other, *_ in EXPECTED.values())}
    for name, (other, settings, stages) in EXPECTED.items():
        mine, theirs = arms[name].within(run), arms[other].within(run)
        other_values = theirs.settings.flat()
        assert {key for key, value in mine.settings.flat().items() if value != other_values[key]} == settings
        made, shared = keys(mine, arms[name].replies), keys(theirs, arms[other].replies)
        assert {stage for stage in made if made[stage] != shared.get(stage)} == stages
        assert mine.key("judge-sroc") == run.key("judge-sroc")


def test_an_arm_leaves_the_folders_settings_as_they_were(tmp_path):
    run = Run("demo", tmp_path, {"ablations.arms": ["zero-steps"]})
    [arm] = chosen_arms(run)
    arm.within(run).make("evidence", lambda folder: None)
    assert Run.saved(tmp_path).settings == run.settings
    with pytest.raises(UserError, match="Did you mean 'zero-steps'"):
        chosen_arms(Run("demo", tmp_path, {"ablations.arms": ["zero-step"]}))


def test_a_smaller_setting_can_be_for_one_study(tmp_path):
    smaller = ["raucg.posts=7", "raucg-unseen: raucg.posts=3", "raucg.prompt=Listen: no."]
    run = Run("demo", tmp_path, {"ablations.smaller": smaller})
    plans = {arm.study: arm.within(run).settings.raucg for arm in every_arm(run) if "raucg" in arm.study}
    assert (plans["raucg-retrieval"].posts, plans["raucg-unseen"].posts) == (7, 3)
    assert {own.prompt for own in plans.values()} == {"Listen: no."}
    with pytest.raises(UserError, match="Did you mean 'raucg-unseen'"):
        chosen_arms(Run("demo", tmp_path, {"ablations.smaller": ["raucg-unsen:raucg.posts=3"]}))


def test_the_primary_study_runs_only_when_named_and_is_not_shrunk_unasked(tmp_path):
    unnamed = chosen_arms(Run("cpu", tmp_path, {"ablations.arms": []}))
    assert {arm.study for arm in unnamed} == {"raucg-constraints", "raucg-retrieval", "raucg-unseen", "hippro-prefixes"}
    smaller = ["hippro.train_rows=9", "hippro-primary:hippro.test_rows=5"]
    run = Run("cpu", tmp_path, {"ablations.arms": ["primary-flat", "flat"], "ablations.smaller": smaller})
    plans = {arm.name: arm.within(run).settings.hippro for arm in chosen_arms(run)}
    assert {name: (own.train_rows, own.test_rows) for name, own in plans.items()} == {
        "flat": (9, 0),
        "primary-flat": (0, 5),
    }


def test_the_main_tables_trained_rows_are_the_first_seed_of_the_primary_arms(tmp_path):
    run = Run("cpu", tmp_path, {"run.pretrained": True})
    first = [arm for arm in every_arm(run) if arm.name in ("primary-orpo", "primary-stacked", "primary-coarl")]
    assert [arm.system for arm in first if arm.within(run).key(arm.replies) == run.key(arm.replies)] == [
        "hippro",
        "coarl",
        "hipo",
    ]


@pytest.mark.parametrize("profile", ["cpu", "paper"])
def test_the_primary_arms_have_no_rule_of_length_and_one_model_and_budget(tmp_path, profile):
    run = Run(profile, tmp_path, {"ablations.arms": ["hippro-primary"]})
    plans = {arm.name: arm.within(run).settings for arm in chosen_arms(run)}
    assert {(own.hippro.generation.long_tokens, own.hippro.preference_rows) for own in plans.values()} == {(0, 0)}
    method, rival = plans["primary-orpo"].hippro, plans["primary-coarl"].baselines
    passes = {"cpu": 3.5, "paper": 109}[profile]
    assert method.strategy.epochs + method.emotion.epochs + method.orpo.epochs == passes == rival.coarl.answer.epochs
    assert (rival.coarl.explain.model, rival.max_reply_tokens) == (method.model, method.max_reply_tokens)


def test_a_later_seed_comes_after_the_arm_whose_rates_it_takes(tmp_path):
    asked = {"seed": 7, "hippro.rate_factors": [1.0, 3.0], "ablations.arms": ["primary-flat-seed2", "flat-seed1"]}
    run = Run("cpu", tmp_path, asked)
    seeds = [(arm.name, (own := arm.within(run).settings).seed, own.hippro.rate_seed) for arm in chosen_arms(run)]
    assert seeds == [("flat-seed1", 8, -1), ("primary-flat", 7, -1), ("primary-flat-seed2", 9, 7)]


def test_two_studies_models_for_one_setting_are_both_checked(tmp_path):
    smaller = [f"raucg-unseen:raucg.model={T5}", "raucg-retrieval:raucg.model=distilbert/distilgpt2"]
    run = Run("demo", tmp_path, {"ablations.smaller": smaller})
    with pytest.raises(UserError, match=f"raucg.model must be .* {T5}"):
        check_roles(run)


def test_seeds_are_compared_one_by_one_and_then_together():
    levels = {"a": 0.9, "b": 0.5, "a-seed1": 0.4, "b-seed1": 0.5, "a-seed2": 0.0, "c": 0.1}
    long = pd.concat(table.assign(system=name) for name, table in scores_of(**levels).items())
    tests = by_seed(long, "a", "b", ["sroc", "absent"], 100).set_index("system")["difference"]
    assert tests.to_dict() == pytest.approx({"seed 0": 0.4, "seed 1": -0.1, "all seeds": 0.15}, abs=1e-6)
    assert by_seed(long, "a", "c", ["sroc"], 100)["system"].tolist() == ["seed 0"]
    assert by_seed(long, "a", "d", ["sroc"], 100).empty


def test_raucg_is_compared_with_the_writer_of_its_own_size():
    levels = {"raucg-langevin:gpt2": 0.4, "gpt2-topk:gpt2": 0.5, "raucg-langevin:gpt2-medium": 0.9}
    levels |= {"raucg-langevin:gpt2-large": 0.8, "gpt2-topk:gpt2-large": 0.6}
    long = pd.concat(table.assign(system=name) for name, table in scores_of(**levels).items())
    leads = by_size(long, ["sroc", "absent"], 100).set_index("system")["difference"]
    assert leads.to_dict() == pytest.approx({"gpt2": -0.1, "gpt2-large": 0.2}, abs=1e-6)
    assert by_size(long[long["system"] == "gpt2-topk:gpt2"], ["sroc"], 100).empty
    paper = papers_lead(["sroc", "sound", "relevance"]).set_index("metric")["difference"]
    assert paper.dropna().to_dict() == pytest.approx({"sroc": 0.920 - 0.827})


def test_the_middle_size_is_the_main_tables_two_rows(tmp_path):
    run = Run("cpu", tmp_path, {"run.pretrained": True})
    sized = [arm for arm in every_arm(run) if arm.study == "raucg-size"]
    same = [arm.name for arm in sized if arm.within(run).key(arm.replies) == run.key(arm.replies)]
    assert same == ["raucg-langevin:gpt2-medium", "gpt2-topk:gpt2-medium"]


def test_a_score_over_seeds_is_their_mean_with_their_range():
    runs = {"a": [0.9, 0.1], "a-seed1": [0.6, 0.7], "a-seed2": [0.2, 0.3], "b": [0.0, 1.0]}
    long = pd.DataFrame(runs).melt(var_name="system", value_name="sound")  # a reply counts as sound from .5
    assert seed_ranges(long, ["sound", "absent"]).to_dict() == {
        "sound": {"a": "0.500 (0.000 to 1.000)", "b": "0.500 (0.500 to 0.500)"}
    }


def test_a_strategys_usual_emotion_comes_from_the_training_rows():
    train = pd.DataFrame({"strategy": list("pppq"), "emotion": ["joy", "joy", "anger", "anger"]})
    test = pd.DataFrame({"id": list("wxyz"), "strategy": list("pppq"), "emotion": ["anger", "anger", "joy", "anger"]})
    assert asks_the_usual_emotion(train, test).to_dict() == {"w": False, "x": False, "y": True, "z": True}


def test_a_sampler_at_other_steps_is_not_pooled_with_it(tmp_path):
    save(
        tmp_path,
        "raucg",
        scores_of(**{"raucg-langevin": 0.9, "raucg-langevin:0-steps": 0.1, "t0-beam": 0.5, "t0": 0.5}),
    )
    Results(tmp_path).write_summary(100)
    assert Findings(Results(tmp_path)).judge("raucg", "raucg-langevin", ["t0"], "sroc").lead == pytest.approx(
        0.4, abs=1e-4
    )


def test_the_shipped_weights_are_those_of_the_cpu_profile(tmp_path):
    usual = Run("cpu", tmp_path, borrow=False)
    shorter = Run(str(PRETRAINED / "large" / "profile.toml"), tmp_path, borrow=False)
    records = PRETRAINED.rglob("stage.json")
    shipped = {path.parent.relative_to(PRETRAINED).as_posix(): read_json(path)["key"] for path in records}
    runs = {name: shorter if name.startswith("large/") else usual for name in shipped if name in STAGES}
    assert shipped == {name: run.key(name) for name, run in runs.items()}


def test_an_unseen_target_is_in_no_training_pair(sample):
    without = Corpora("sample", unseen="Women")
    for split in ("train", "dev"):
        pairs = without.counter_pairs(split)
        assert 0 < len(pairs) < len(sample.counter_pairs(split))
        assert "women" not in {*pairs["target"], *named_targets(" ".join([*pairs.hate_speech, *pairs.reference]))}
    assert without.raucg_posts()["id"].tolist() == sample.raucg_posts().query("target == 'women'")["id"].tolist()


def test_flat_and_decoder_only_prefixes_train_the_tables_that_they_should(tmp_path, sample):
    def second_step(name, tokens, stack=True, **shape):
        (folder := tmp_path / name).mkdir()
        new_prefix("google/flan-t5-small", tokens, 32, 8, sample.hippro_posts().head(2), 0, **shape).save(folder)
        model = stacked_prefix(folder, stack)
        assert model.attributes == ["strategy", "emotion"]
        return {name: (table.shape[3], table.requires_grad) for name, table in model.tables.items()}

    assert second_step("flat", 6, hierarchy=False) == {"alpha": (6, True), "beta": (6, True)}
    assert second_step("late", 6, stack=False) == {"alpha": (6, True), "beta": (6, True)}
    assert second_step("decoder", 3, encoder_prefix=False) == {"beta": (3, False), "delta": (3, True)}


def scores_of(**levels):
    """40 posts. A system's sroc and toxicity are its level, plus noise of deviation 0.1 whose mean is 0."""
    torch.manual_seed(0)
    posts = [f"p{number}" for number in range(40)]
    tables = {}
    for name, level in levels.items():
        noise = 0.1 * torch.randn(40).numpy()
        values = level + noise - noise.mean()
        tables[name] = pd.DataFrame({"item": posts, "post": posts, "sroc": values, "toxicity": values})
    return tables


def save(folder, study, tables, **options):
    about = [{"study": study, "system": name, "n": 40, "distinct2": 0, "self_bleu": 0} for name in tables]
    Results(folder).write({(study, name): table for name, table in tables.items()}, about, **options)


def test_a_difference_within_its_interval_is_none_found():
    long = pd.concat(table.assign(system=name) for name, table in scores_of(base=0.5, near=0.51, far=0.8).items())
    table = found_differences(compare(long, ["sroc"], against="base"))["sroc"]
    assert table["near"] == "none found"
    assert table["far"].startswith("0.300 [0.2")


def test_ablations_and_main_tables_keep_each_others_rows(tmp_path):
    save(tmp_path, "raucg", scores_of(old=0.5))
    save(tmp_path, "raucg-retrieval", scores_of(ssf=0.5), studies=["raucg-retrieval"])
    save(tmp_path, "raucg", scores_of(new=0.5))
    assert Results(tmp_path).systems()["system"].tolist() == ["new", "ssf"]
    assert set(Results(tmp_path).write_summary(100)["study"]) == {"raucg", "raucg-retrieval"}


def test_an_arm_waits_for_the_runs_own_stages_that_it_shares(tmp_path):
    plans = {
        arm: make_plan(Run("demo", tmp_path, {"ablations.arms": [arm]}, borrow=False), ["11"])
        for arm in ("zero-steps", "stacked")
    }
    own = {arm: [job.stage for job in plan.jobs if not job.arm] for arm, plan in plans.items()}
    assert {arm for arm, stages in own.items() if "reverse" in stages} == {"zero-steps"}
    assert not any("prefix-strategy" in stages for stages in own.values())
