"""RAUCG: retrieve counter-knowledge, then decode a reply from an energy function."""
