"""The weights that ship with the project, and the settings that they stand for."""

from functools import cache
from typing import Any

from counterspeech.files import PRETRAINED
from counterspeech.runs.stages import RECORD, STAGES, covers
from counterspeech.settings import load_settings

# Weights serve on other posts and knowledge than they learnt from, and under another seed.
FREE = ("seed", "data", "knowledge")


@cache
def shipped_settings() -> dict[str, dict[str, Any]]:
    """For each stage that ships, the `cpu` profile's settings for it and for the stages that it was trained from.

    They are what it was trained with, except that `hippro-large`'s prefixes had less training.
    Those settings are in `large/profile.toml`.
    """
    cpu = load_settings("cpu").flat()

    def trained_with(name: str) -> dict[str, Any]:
        stage = STAGES[name]
        own = {key: cpu[key] for key in cpu if covers(stage.reads, key) and not covers(FREE, key)}
        below = () if name == "repository" else stage.needs  # knowledge is free, and so is the screen that chose it
        return {key: value for need in below for key, value in trained_with(need).items()} | own

    return {name: trained_with(name) for name in STAGES if (PRETRAINED / name / RECORD).is_file()}


def settings_of_all() -> dict[str, Any]:
    return {name: value for own in shipped_settings().values() for name, value in own.items()}
