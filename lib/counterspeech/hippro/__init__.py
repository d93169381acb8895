"""HiPPrO: stacked prefixes on a frozen FLAN-T5, then ORPO."""
