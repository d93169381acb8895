"""Train one judge, or the checker, into a folder that `judge_figures.py --sound FOLDER` can test.

`python benchmarks/judge_recipes.py sound FOLDER --without CSEval spoilt --set judges.sound.epochs=1`
"""

import argparse
from pathlib import Path

from counterspeech.data.corpora import Corpora
from counterspeech.evaluation.judges import LABELS, STRICTNESS, recipe
from counterspeech.models.classifier import train_classifier
from counterspeech.settings import load_settings, parse_override

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=list(LABELS))
    parser.add_argument("folder", type=Path)
    parser.add_argument("--without", nargs="+", metavar="KIND", default=[], help="kinds of example to leave out")
    parser.add_argument("--set", nargs="+", metavar="NAME=VALUE", default=[])
    args = parser.parse_args()
    settings = load_settings("cpu", dict(map(parse_override, args.set)))
    plan, train, dev = recipe(args.model, Corpora(), settings)
    train = train[~train["kind"].isin(args.without)]
    print(train["kind"].value_counts().to_string())
    args.folder.mkdir(parents=True, exist_ok=True)
    train_classifier(train, dev, LABELS[args.model], plan, settings.seed, args.folder, STRICTNESS.get(args.model, 1))
