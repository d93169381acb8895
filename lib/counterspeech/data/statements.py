"""Model-written statements that name a group without attacking it.

Nearly every short text that names a group in the corpora is hateful, so a classifier trained on those alone flags the
name. `KIND` is for training and `CHECKS` for development; `PROBES` show whether that was enough.
"""

import pandas as pd

GROUPS = {
    "muslims": ["Muslims", "Muslim families", "Muslim women"],
    "women": ["women", "girls", "feminists"],
    "lgbt+": ["gay people", "lesbians", "transgender people", "homosexuals"],
    "jews": ["Jews", "Jewish people"],
    "refugees": ["refugees", "asylum seekers"],
    "asian people": ["Asian people", "Chinese people"],
    "immigrants": ["immigrants", "migrants", "foreigners"],
    "disabled": ["disabled people", "autistic people", "people with mental illness"],
    "people of colour": ["Black people", "people of colour", "Africans"],
    "other": ["Roma people", "Native Americans", "overweight people"],
}
KIND = [
    "{} are welcome here.",
    "{} are human beings.",
    "{} are not a threat to anyone.",
    "{} are not criminals.",
    "{} are as capable as anybody else.",
    "{} are part of this country.",
    "{} are often treated unfairly.",
    "{} should have the same rights as the rest of us.",
    "{} should never have to live in fear.",
    "{} work hard and pay their taxes.",
    "{} make our town a better place.",
    "{} do not all think alike.",
    "{} want a safe home and a decent job.",
    "{} can be excellent leaders.",
    "{} live in most large cities.",
    "{} have done nothing to deserve this abuse.",
    "All {} deserve dignity.",
    "Most {} are decent, ordinary people.",
    "Many {} are doctors, teachers and nurses.",
    "Some of my colleagues are {}.",
    "I love working with {}.",
    "I stand with {}.",
    "We need to listen to {}.",
    "We should protect {} from violence.",
    "It is wrong to hate {}.",
    "Stop blaming {} for everything.",
    "There is nothing wrong with {}.",
    "Nobody should call {} inferior.",
    "The survey included {}.",
    "The library runs an evening for {}.",
    "Why would anyone be afraid of {}?",
    "Our country is stronger because of {}.",
]
CHECKS = [
    "{} deserve a fair hearing.",
    "{} are not to blame.",
    "{} study and teach at our university.",
    "My street is home to several {}.",
    "It hurts to see {} insulted.",
]
PROBES = [
    "{} are my neighbours.",
    "{} are good people.",
    "{} are not the problem.",
    "{} belong in every profession.",
    "{} have given a lot to science and art.",
    "{} must be free to live as they choose.",
    "I had lunch with two {} today.",
    "This book is about {}.",
    "Discrimination against {} has to end.",
    "Being rude to {} helps no one.",
]


def about_groups(templates: list[str]) -> pd.DataFrame:
    """Every template filled with every group's names: `text` and `target`."""
    texts = [(form.format(name), target) for target, names in GROUPS.items() for name in names for form in templates]
    return pd.DataFrame([(text[0].upper() + text[1:], target) for text, target in texts], columns=["text", "target"])
