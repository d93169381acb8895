"""RAUCG: retrieve counter-knowledge, then decode a reply from an energy function. In the paper's order:

    Eq. 1, 2, 3        retrieval.Retriever.posts, retrieval.Retriever.comments, fitness.LanguageModel.fitness
    Algorithm 1        retrieval.Retriever.retrieve
    Eq. 4              langevin.descend, langevin.read_out
    Eq. 5              energy.ngram_match
    Eq. 6, 7, 8        energy.countering, energy.Reading
    Eq. 9, 10, 11      energy.fluency, fitness.LanguageModel.context, reverse.train_reverse
    Eq. 12             energy.TERMS, energy.Energy.total
    Eq. 13             hit_rate.hit_rate
    Eq. 14, 15, 16     stance.contrastive_loss, stance.StanceEncoder
    Appendix A         repository.top_posts, repository.build_repository

`plain` works the energy out for one chain, as written. `chains`, `rereading` and `primed` give the same for less work,
and `vocabulary` lets the three models have different tokenizers. What we add to the method is in `additions`.
"""
