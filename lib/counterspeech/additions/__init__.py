"""What we add to the papers' methods. Neither paper has any of it.

search, wording    `raucg-search`, a beam search on RAUCG's energy; and its writer with no energy
instructed         that search's writer: a chat model with examples
sides              keeps the debates that answer a hostile post
failures           more negative examples for RAUCG's guide
facts, sources     knowledge from tables: the shipped facts, fact-checks, or a user's own
selection          `hippro-select`, which samples several replies and chooses one
rare_tones         more practice on rare pairs of strategy and emotion
conformity         a third opinion on strategy and emotion
"""
