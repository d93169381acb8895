"""A third opinion on strategy and emotion, from word counts: it shares no model with the selector or the judges."""

import pandas as pd


class WordCounts:
    """TF-IDF and logistic regression, fitted to the `reference` of each training row."""

    def __init__(self, train: pd.DataFrame) -> None:
        from sklearn.feature_extraction.text import TfidfVectorizer
        from sklearn.linear_model import LogisticRegression

        self.words = TfidfVectorizer(ngram_range=(1, 2), token_pattern=r"\w+|[?!]", sublinear_tf=True)
        counts = self.words.fit_transform(train["reference"])
        self.models = {
            name: LogisticRegression(C=10, max_iter=1000).fit(counts, train[name])
            for name in ("strategy", "emotion")
            if train[name].nunique() > 1
        }

    def conforms(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Whether each `reply` has the `strategy`, and the `emotion`, that its row asked for."""
        counts = self.words.transform(rows["reply"])
        return pd.DataFrame({name: model.predict(counts) == rows[name] for name, model in self.models.items()})
