"""Corpora, splits and users' tables."""
