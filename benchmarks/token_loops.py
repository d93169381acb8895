"""Times each of our token loops against transformers' `generate`: `python benchmarks/token_loops.py`."""

import time

import torch
from torch.nn.utils.rnn import pad_sequence

from counterspeech.additions.instructed import Instructed
from counterspeech.additions.search import beam_search
from counterspeech.baselines.writer import Writer
from counterspeech.data.corpora import Corpora
from counterspeech.models.classifier import Classifier
from counterspeech.raucg.energy import Energy, Models
from counterspeech.raucg.langevin import starting_logits
from counterspeech.settings import load_settings

GPT2, T5, CPU = "distilbert/distilgpt2", "google/flan-t5-small", load_settings("cpu")


def seconds(work):
    started = time.process_time()
    work()
    return time.process_time() - started


def compare(name, ours, theirs):
    print(f"{name}: {seconds(theirs) / seconds(ours):.2f} times as fast as generate", flush=True)


def time_writer(name, model, posts, **way):
    writer, rules = Writer(model), CPU.baselines.generation
    inputs = writer.encode([f"{post} {CPU.raucg.prompt}" for post in posts])
    writer.continuations(inputs[:1], rules.model_copy(update={"max_new_tokens": 2}), num_beams=1)  # prepares kernels
    # With `num_beams`, a writer calls `generate`.
    compare(
        name,
        *(lambda more=more: writer.continuations(inputs, rules, 6, **way, **more) for more in ({}, {"num_beams": 1})),
    )


def time_raucg(rows):
    writer = Instructed(GPT2, CPU.raucg.prompt, CPU.search.examples)
    models = Models(writer, writer.model, Classifier(GPT2, ["fails", "counters"], 2, 32))
    energy = Energy(models, CPU.energy, [(row.hate_speech, row.reference[0]) for row in rows.itertuples()])
    contexts = [torch.tensor(context, device=writer.model.device) for context in energy.contexts]
    ids, length = pad_sequence(contexts, True, -1, "left"), CPU.langevin.length
    given = {"input_ids": ids.clamp(min=0), "attention_mask": (ids >= 0).long(), "pad_token_id": 0}

    def generate(most, least, **way):
        return lambda: writer.model.generate(**given, max_new_tokens=most, min_new_tokens=least, **way)

    compare("langevin.starting_logits", lambda: starting_logits(energy, length), generate(length, length))
    plan = CPU.search.model_copy(update={"counter": 0.0})
    posts, wanted = energy.posts, [[writer.sentence_tokens(sentence)] for _, sentence in energy.pairs]
    plain = generate(plan.max_tokens, plan.min_tokens, num_beams=plan.beams, eos_token_id=writer.tokens("."))
    beam_search(writer, models.guide, plan, posts[:1], wanted[:1])  # lists the tokens' texts, once in a process
    compare("search.beam_search", lambda: beam_search(writer, models.guide, plan, posts, wanted), plain)


if __name__ == "__main__":
    rows = Corpora("sample").raucg_posts("train").head(CPU.baselines.generation.batch_size)
    time_writer("decoding.decode, greedy", T5, rows["hate_speech"])
    time_writer("decoding.decode, sampled", T5, rows["hate_speech"], top_k=CPU.hippro.select.top_k)
    time_raucg(rows.head(16))
