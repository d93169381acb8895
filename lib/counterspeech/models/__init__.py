"""What several methods need: loading, training, classifiers, prefixes, similarity and generation."""
