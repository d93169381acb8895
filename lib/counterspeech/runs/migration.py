"""Brings a run folder of format 1 to format 2. CHANGELOG.md says what changes.

Nothing is made again: a stage whose name or key has changed is moved, with all that rests on it. The new files are
first laid out beside the old ones, so a kill at any point loses nothing.
"""

import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from counterspeech.files import DATA, digest, read_json, sha256, write_json
from counterspeech.runs.stages import RECORD, SCORING, STAGES, covers

Record = dict[str, Any]
Place = tuple[str, str]  # a stage's name and key
IDENTITY = ("name", "version", "settings", "inputs", "sources")
READY, REMOVED = "migration", "removed.json"
# Format 1 kept no hash of these files. They are as its releases had them.
FACTS = {
    "facts/facts.csv": "707016bf8c11ef9771ffa483582cd5882486736597fdb2e0317046bce51d1f28",
    "facts/charges.toml": "29fd30e485b6de742256e4ef201d5f1250c174bad4a729c2d058babea4b1d57f",
}
# An old judge keeps its place, though it learnt from other examples. The run warns that other code made it.
SOURCES = {
    name: {source: sha256(DATA / source) for source in STAGES[name].sources}
    for name in ("judge-sound", "sound-checks", "checker", "checker-checks", "sroc-checks")
}
SOURCES |= dict.fromkeys(("replies/raucg/instruct", "replies/hippro/instruct"), FACTS)
# The key of each set of weights that still ships, then and now.
SHIPPED = {
    "8ce349bc1022d5d3": "b5d08cc5aa36f69d",  # guide
    "d5197ad97d202abf": "c74b6e20cc4fb7c3",  # judge-attributes
    "a6ca6e9e2fb42b01": "168f649238b31919",  # large/prefix-emotion
    "2568011ac7988119": "b4c8504c0352803c",  # large/prefix-orpo
    "aa6d7e8e781dea81": "ccdcb0d180eed478",  # large/prefix-strategy
    "29d846752abda4b4": "2fc59e6581c0ee39",  # reverse
    "a5fdee5b8bf9d695": "3d59634b415e479d",  # screen
    "531ced3ba40273b7": "75b547793e143ed2",  # selector
}
# judge -> the metrics that need it. In format 1, a system's scores rested on every judge.
JUDGES = {
    "judge-sroc": {"sroc"},
    "judge-attributes": {"sc", "ec", "tc"},
    "judge-toxicity": {"toxicity"},
    "judge-grammar": {"gruen"},
    "judge-sound": {"sound", "specific"},
}
GONE = ("langevin.tuned", "langevin.vocabulary", "langevin.refresh", "retrieval.topic_share", "retrieval.shortlist")
# Format 1 left these settings out of a key at these values. Where it lacked one, it behaved as with that value.
UNSAID = {
    "run.metrics": [],
    "hippro.train_rows": 0,
    "data.unseen": "",
    "data.test_file": "",
    "data.columns": [],
    "knowledge.source": "cmv",
    "retrieval.min_sound": 0.0,
    "hippro.hierarchy": True,
    "hippro.stack": True,
    "hippro.encoder_prefix": True,
    "hippro.rate_factors": [],
    "hippro.rate_seed": -1,
    "hippro.recheck.soundness": 0.0,
    "baselines.ban_echo": True,
    "baselines.force_length": True,
    "baselines.rate_factors": [],
    "baselines.wordings": 1,
    "baselines.dev_rows": 96,
    "baselines.max_reply_tokens": 64,
    "baselines.gps.unjudged": False,
    "llm.max_tokens": 256,
    "judges.sroc.wider": 0.0,
    "judges.sroc.skip": 0,
    "judges.sroc.eight_bit": False,
}
# These settings are constants now.
CONSTANTS = re.compile(
    r".*\.(patience|long_strategies)"
    r"|search\.(top_k|max_copied|word_reward|phrase_reward|off_target|echo_penalty|steer_every)"
    r"|hippro\.select\.(long_tokens|conformity|on_target|safety|relevance|likelihood)"
    r"|hippro\.recheck\.(conformity|likelihood|min_tone|min_sound)"
    r"|drafting\.(not_hate|doubt|min_nearness|max_harm|min_counter|safe|safe_slur|threat)"
    r"|instruct\.(steering|word_reward|max_harm|conformity|relevance|min_tone)"
)
# The stages that read other settings now.
REREAD = r"index|evidence|speed|scaling|replies/raucg/(raucg-search|raucg-large|writer-\w+|gpt2-(greedy|beam|top.))"
RETIRED_STUDIES = r"hippro-(rules|epochs|matched-\w+)"  # their rows stay in `results/`
RETIRED_ARMS = rf"{RETIRED_STUDIES}|(small|base|large)-.+|no-(forced-length|bans|rules)|both-rules|longer|usual-epochs"
NAMING_SYSTEMS = ("results/*.csv", "results/raucg/*", "replies/raucg/*", "tables/*", "baselines/*", "ratings/*/key.csv")


def _setting(name: str) -> str:
    name = name.replace("raucg.examples", "search.examples")
    name = re.sub(r"^exact\.(?=(gamma|tau|top_k|margin)\b)", "energy.", name)
    return re.sub(r"^exact\.", "langevin.", name)


def _system(name: str) -> str:
    return name.replace("raucg-exact", "raucg-langevin")


def _arm(name: str) -> str:
    if re.fullmatch(RETIRED_ARMS, name):
        return "none"
    return name.replace("raucg-search:", "raucg-langevin:").replace("strict-stance", "ssf")


def _still_applies(line: str) -> bool:
    """Whether the study and the setting in a line of `ablations.smaller` are still there."""
    study, _, name = line.partition("=")[0].rpartition(":")
    return not (re.fullmatch(RETIRED_STUDIES, study.strip()) or CONSTANTS.fullmatch(name.strip()))


def _without_constants(settings: Mapping[str, Any], saved: Mapping[str, Any]) -> dict[str, Any]:
    """One with another value than the folder `saved` stays, so that two stages which differ in it keep two keys."""
    return {
        name: value
        for name, value in settings.items()
        if not CONSTANTS.fullmatch(name) or value != saved.get(name, value)
    }


def _settings(old: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `exact` take the place of the beam rewrite's."""
    in_order = sorted(old, key=lambda name: name.startswith("exact."))
    new = {_setting(name): old[name] for name in in_order if name not in GONE}
    if "raucg.model" in old:  # the sampler and the beam search had one writer
        new["search.model"] = old["raucg.model"]
    if "retrieval.topic_share" in old:
        new |= {"retrieval.hostile_only": False, "retrieval.min_sta": 0.0}
    if "ablations.smaller" in new:
        new["ablations.smaller"] = list(filter(_still_applies, new["ablations.smaller"]))
    lists = {"run.systems": _system, "ratings.systems": _system, "ablations.smaller": _setting, "ablations.arms": _arm}
    for name, changed in lists.items():
        if name in new:
            new[name] = list(dict.fromkeys(map(changed, new[name])))
    return new


def _rewriter(settings: Mapping[str, Any]) -> str:
    """Today's name for what format 1 called `raucg-langevin`."""
    return "raucg-hybrid" if settings.get("langevin.tuned", True) else "raucg-untuned"


def _retired(old: Record, reads: tuple[str, ...] = (), needs: tuple[str, ...] = ()) -> Record:
    """Replies that nothing makes now. They stay in the tables while what they answer, `reads` or `needs`, holds."""
    name = re.sub("/raucg-langevin$", f"/{_rewriter(old['settings'])}", old["name"])
    settings = {setting: value for setting, value in old["settings"].items() if setting.startswith(reads)}
    version, inputs = int(old["key"], 16), {need: old["inputs"][need] for need in needs}
    model = old["settings"].get(old["stage"]["model"], old["stage"]["model"])
    stage = old["stage"] | {"reads": list(reads), "version": version, "model": model}
    return old | {"name": name, "version": version, "settings": settings, "inputs": inputs, "stage": stage}


def _reading(old: Record, reads: Sequence[str], saved: Mapping[str, Any]) -> Record:
    """The record with just the settings under `reads`. One that it did not read before has the folder's value."""
    newly_read = {name: saved[name] for name in ("search.model", "langevin.length") if name in saved}
    settings = {name: value for name, value in (newly_read | _settings(old["settings"])).items() if covers(reads, name)}
    return old | {"settings": settings, "stage": old["stage"] | {"reads": list(reads)}}


def _upgraded(old: Record, saved: Mapping[str, Any]) -> Record:
    """The record under today's name and settings, given the manifest's. Its inputs are still the old ones."""
    name, settings = old["name"], old["settings"]
    if name.startswith("replies/") and "langevin.tuned" in settings:
        return _retired(old, needs=("evidence",))
    if name == "replies/hippro/grounded":
        return _retired(old, reads=("data", "hippro.test_rows"))
    if name.startswith("replies/") and "exact.length" in settings:
        reads = [_setting(read) for read in old["stage"]["reads"] if read != "raucg"]
        return _reading(old, [*reads, "raucg.model", "raucg.prompt"], saved) | {"name": _system(name)}
    if name == "replies/raucg/raucg-large" and old["version"] == int(digest(list(FACTS.values())), 16):
        old = old | {"version": 1, "sources": FACTS}
    if re.fullmatch(REREAD, name):
        return _reading(old, STAGES[name].reads, saved)
    if name.startswith("knowledge/"):  # it is searched by meaning alone
        return _reading(old, ("knowledge", "retrieval.encoder"), saved) | {
            "inputs": {"screen": old["inputs"]["screen"]}
        }
    if name in ("judge-sroc", "judge-toxicity", "judge-grammar"):
        return old | {"version": 2, "stage": old["stage"] | {"version": 2}}
    if name.startswith("scores/") and (metrics := settings.get("run.metrics")):
        idle = [judge for judge, own in JUDGES.items() if own.isdisjoint(metrics)]
        return old | {"inputs": {need: key for need, key in old["inputs"].items() if need not in idle}}
    return {"sources": SOURCES[name]} | old if name in SOURCES else old


def _spelt_out(record: Record, saved: Mapping[str, Any]) -> Record:
    """The record with every setting that its stage reads, at any value."""
    name, stage = record["name"], dict(record["stage"])
    reads = [*stage["reads"], *stage.pop("if_set", ())]
    if name.startswith("scores/"):
        reads += [*SCORING, "run.metrics"]
    elif today := STAGES.get(name.partition("@")[0]):
        reads += [read for read in today.reads if read in UNSAID]
    unsaid = {setting: value for setting, value in UNSAID.items() if covers(reads, setting)}
    settings = unsaid | _without_constants(record["settings"], saved)
    return record | {"settings": settings, "stage": stage | {"reads": list(dict.fromkeys(reads))}}


class _Stages:
    """The folder's stages, finished or begun, and where each belongs now."""

    def __init__(self, folder: Path, saved: Mapping[str, Any]) -> None:
        self.saved = saved
        self.paths, self.old, self.new = dict[Place, Path](), dict[Place, Record](), dict[Place, Record]()
        for path in (folder / "stages").rglob(RECORD):
            with suppress(ValueError, KeyError, TypeError):  # a damaged stage is made again
                record = read_json(path)
                place = record["name"], record["key"]
                if path.parent.with_suffix("") == folder.joinpath("stages", *place):
                    self.paths[place], self.old[place] = path.parent, record

    def place(self, old: Place) -> Place:
        if old not in self.old:  # shipped weights, or a stage that was deleted
            return old[0], SHIPPED.get(old[1], old[1])
        if old not in self.new:
            record = _spelt_out(_upgraded(self.old[old], self.saved), self.saved)
            inputs = dict(map(self.place, record["inputs"].items()))
            name = record["name"]
            if name.startswith("scores/"):
                name = next(iter(inputs)).replace("replies/", "scores/", 1)
            record = record | {"name": name, "inputs": inputs}
            record["stage"] = record["stage"] | {"name": name, "needs": list(inputs)}
            identity = {part: record[part] for part in IDENTITY if part in record}
            self.new[old] = record | {"key": digest(identity)}
        return self.new[old]["name"], self.new[old]["key"]


def _completed_index(index: Path, old: Record, folder: Path) -> dict[str, str]:
    """Give an index its own copy of the debates, and stance vectors with no meaning joined on. Returns the hashes."""
    from safetensors import SafetensorError
    from safetensors.numpy import load_file, save_file

    hashes = dict.fromkeys(("posts.json", "comments.json", "sentences.json"), "")  # one that is lost counts as damage
    with suppress(OSError, SafetensorError):
        for name in hashes:
            source = folder / "stages" / "repository" / old["inputs"]["repository"] / name
            hashes[name] = sha256(Path(shutil.copy(source, index)))
        vectors = load_file(path := index / "vectors.safetensors")
        stance_width = vectors["posts"].shape[1] - vectors["comments"].shape[1]
        save_file(vectors | {"posts": vectors["posts"][:, :stance_width].copy()}, path)
        hashes[path.name] = sha256(path)
    return hashes


def _lay_out(folder: Path, manifest: Record, out: Path) -> list[Path]:
    """Write each new or changed file under `out`. Returns the files and folders that they replace."""
    stages = _Stages(folder, _settings(settings := manifest.get("settings", {})))
    moved = {old: new for old in stages.old if (new := stages.place(old)) != old}
    # Of several sets of retired replies, a run shows the one written last. That is to be the manifest's own.
    for old in sorted(moved, key=lambda old: all(settings.get(k) == v for k, v in stages.old[old]["settings"].items())):
        target = out.joinpath("stages", *moved[old]).with_suffix(stages.paths[old].suffix)
        shutil.copytree(stages.paths[old], target, dirs_exist_ok=True)
        if old[0] == "index" and not target.suffix:
            stages.new[old]["files"] |= _completed_index(target, stages.old[old], folder)
        write_json(target / RECORD, stages.new[old])
    replaced = [stages.paths[old] for old in moved]
    if not (manifest or moved):
        return replaced
    words = {old[1]: new[1] for old, new in moved.items()}
    words |= {"raucg-langevin": _rewriter(settings), "raucg-exact": "raucg-langevin"}

    def renamed(text: str) -> str:
        return re.sub("|".join(words), lambda found: words[found[0]], text)

    for path in (path for pattern in NAMING_SYSTEMS for path in folder.glob(pattern) if path.is_file()):
        text = path.read_bytes().decode(errors="surrogateescape")
        if (renamed(path.name), renamed(text)) != (path.name, text):
            target = out / path.relative_to(folder).with_name(renamed(path.name))
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(renamed(text).encode(errors="surrogateescape"))
            replaced.append(path)
    return replaced


def _prepare(folder: Path, file: str, manifest: Record) -> None:
    partial = folder / f"{READY}.partial"
    shutil.rmtree(partial, ignore_errors=True)
    (new := partial / "new").mkdir(parents=True)
    write_json(partial / REMOVED, [path.relative_to(folder).as_posix() for path in _lay_out(folder, manifest, new)])
    if manifest:
        settings, overrides = (_without_constants(_settings(manifest[part]), {}) for part in ("settings", "overrides"))
        write_json(new / file, manifest | {"settings": UNSAID | settings, "overrides": overrides, "format": 2})
    shutil.rmtree(folder / READY, ignore_errors=True)
    partial.rename(folder / READY)


def migrate(folder: Path, file: str, read: Callable[[], Record]) -> None:
    """Migrate the folder, or finish doing so. `read` gives its manifest `file`, or nothing if that is damaged."""
    ready = folder / READY
    with FileLock(folder / f"{READY}.lock"):
        if not (ready / REMOVED).exists():
            if (manifest := read()).get("format", 1) > 1:  # another process was first
                return
            _prepare(folder, file, manifest)
        listed = (folder / name for name in read_json(ready / REMOVED))
        for path in (path for path in listed if folder.resolve() in path.resolve().parents):
            if path.is_dir():
                shutil.rmtree(path)
            path.unlink(missing_ok=True)
        shutil.copytree(ready / "new", folder, dirs_exist_ok=True)
        (ready / REMOVED).unlink()
        shutil.rmtree(ready)
