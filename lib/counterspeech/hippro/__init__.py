"""HiPPrO: stacked prefixes on a frozen FLAN-T5, then ORPO. The prefixes themselves are in `models/prefixes.py`.

    Eq. 1              Prefixed.mean_log_probabilities, training.new_prefix, training.train_prefix
    Eq. 2              Prefixed.stack, training.stacked_prefix
    Eq. 3              orpo.log_odds
    Eq. 4, 6           orpo.odds_ratio_loss
    Eq. 5              orpo.orpo_loss, orpo_trainer.train_orpo
    DPO, its rival     dpo.dpo_loss

`replying` decodes, and `api` has the class `counterspeech.HiPPrO`. What we add to the method is in `additions`.
"""
