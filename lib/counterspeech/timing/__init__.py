"""What notebook 13 times: RAUCG's sampler and retrieval, and HiPPrO's training."""
