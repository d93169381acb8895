"""RAUCG and HiPPrO, two methods for answering online hate speech, and their evaluation."""
