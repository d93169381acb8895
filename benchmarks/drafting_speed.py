"""`instruct`'s speed and memory, on one thread: `python benchmarks/drafting_speed.py CHECK`.

drafts      a screened draft, among drafts.py's posts and alone, against one plain `generate` call with the same prompt.
            Also how often the 8-bit model's likeliest token is the unrounded one's. The plain model takes 13 GB in fp32
tokens DIR  tokens a second against llama.cpp in 8 bits, and the share of the matrix throughput. It needs llama.cpp's
            programs on the path and `pip install gguf`, and converts the model into DIR
memory N    peak memory as N posts are answered, 100 at a time
panel N     the same over N presses of the panel
"""

import json
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import torch

from counterspeech import launch, respond
from counterspeech.data.corpora import Corpora
from counterspeech.drafting import prompts
from counterspeech.models.chat import Threads, local_chat
from counterspeech.models.loading import load_config, load_model
from counterspeech.models.small_weights import SmallLinear
from counterspeech.settings import load_settings
from drafts import draft, hateful_posts
from memory import peak

PLAN, HEAD = load_settings("cpu").instruct, prompts.writing_head("denouncing")
PLAIN_POSTS, BATCHES, SHARED, STEPS = 3, (1, 32), 256, 16


def seconds(work, clock=time.process_time):
    started = clock()
    work()
    return clock() - started


@torch.inference_mode()
def drafts():
    print(f"Loading: {seconds(lambda: local_chat(PLAN.model, PLAN.eight_bit)):.0f} CPU seconds", flush=True)
    many, posts = draft("instruct")["V1"], hateful_posts(Corpora())["hate_speech"].head(PLAIN_POSTS).tolist()
    one = seconds(lambda: [respond([post]) for post in posts]) / PLAIN_POSTS
    print(f"A V1 post alone: {one:.1f} CPU seconds; {peak()}", flush=True)
    chat = local_chat(PLAN.model, PLAN.eight_bit)
    shared, own = chat.prompts(HEAD, [prompts.request(post, "disgust") for post in posts], prompts.START)
    states = Threads(chat.model, 1, len(shared)).states([shared])
    rounded = chat.model.get_output_embeddings()(states).argmax(-1)
    del chat
    local_chat.cache_clear()
    model = load_model(PLAN.model, "AutoModelForCausalLM")
    same = (model(torch.tensor([shared], device=model.device)).logits[0].argmax(-1) == rounded).float().mean()
    way = {"do_sample": True, "use_cache": True, **PLAN.model_dump(include={"max_new_tokens", "temperature"})}
    inputs = [torch.tensor([shared + ids], device=model.device) for ids in own]
    plain = seconds(lambda: [model.generate(ids, **way) for ids in inputs]) / len(inputs)
    print(f"Plain, in {model.dtype}: {plain:.1f}. That is {plain / many:.1f} and {plain / one:.1f} times as long.")
    print(f"The likeliest token is the same at {same:.1%} of {len(shared)} places.")


def converted(folder):
    """The model in llama.cpp's 8-bit format. Its benchmark reads random tokens, so the file has no vocabulary."""
    import gguf

    if (path := Path(folder) / "q8_0.gguf").exists():
        return path
    config, kind = load_config(PLAN.model), gguf.GGMLQuantizationType.Q8_0
    names, file = (
        gguf.get_tensor_name_map(gguf.MODEL_ARCH.SMOLLM3, config.num_hidden_layers),
        gguf.GGUFWriter(path, "smollm3"),
    )
    file.add_block_count(config.num_hidden_layers)
    file.add_context_length(config.max_position_embeddings)
    file.add_embedding_length(config.hidden_size)
    file.add_feed_forward_length(config.intermediate_size)
    file.add_head_count(config.num_attention_heads)
    file.add_head_count_kv(config.num_key_value_heads)
    file.add_layer_norm_rms_eps(config.rms_norm_eps)
    file.add_rope_freq_base(config.rope_parameters["rope_theta"])
    file.add_vocab_size(config.vocab_size)
    file.add_tokenizer_model("no_vocab")
    for name, weight in load_model(PLAN.model, "AutoModelForCausalLM", dtype=torch.bfloat16).named_parameters():
        if "q_proj" in name or "k_proj" in name:  # llama.cpp rotates neighbours, and transformers the two halves
            weight = weight.unflatten(0, (-1, 2, config.hidden_size // config.num_attention_heads // 2))
            weight = weight.transpose(1, 2).flatten(0, 2)
        values, name = weight.float().numpy(), names.get_name(name, [".weight"])
        file.add_tensor(name, *((values,) if values.ndim == 1 else (gguf.quantize(values, kind), None, kind)))
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()
    return path


def llama(path, at_once):
    """llama.cpp's tokens a second for each batch, if it multiplies `at_once` tokens at most."""
    sizes = f"-npp {SHARED} -ntg {STEPS} -npl {','.join(map(str, BATCHES))} -ub {at_once} -c 2048 -pps -kvu -t 1 -tb 1"
    command = ["llama-batched-bench", "-m", str(path), *sizes.split(), "--output-format", "jsonl"]
    printed = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=True).stdout
    rows = [json.loads(line[line.index("{") :]) for line in printed.splitlines() if "speed_tg" in line]
    print(f"llama.cpp, {at_once} at once:", [(row["speed_pp"], row["speed_tg"]) for row in rows], flush=True)
    return pd.DataFrame(rows).set_index("pl")[["speed_pp", "speed_tg"]]


@torch.inference_mode()
def tokens(folder):
    """Both read one shared prompt, and then write the same number of tokens for each text. Times are the clock's.

    From 32 tokens at once, llama.cpp leaves its own kernels for BLAS. It is tried both ways, and the better counts.
    """
    theirs = pd.concat([llama(converted(folder), at_once) for at_once in (16, 512)]).groupby(level=0).max()
    model, config = local_chat(PLAN.model).model, load_config(PLAN.model)
    layer, rows = SmallLinear(torch.randn(config.intermediate_size, config.hidden_size)), 1024
    integers = torch.randint(-127, 127, (rows, config.hidden_size), dtype=torch.int8)
    fastest = min(seconds(lambda: layer.product(integers), time.perf_counter) for _ in range(10))
    most = rows * layer.size / fastest  # weights multiplied in a second
    weights = sum(own.size for own in model.modules() if isinstance(own, SmallLinear))
    Threads(model, 1, SHARED).read([[*range(SHARED)]])  # prepares the kernels
    head = Threads(model, 1, SHARED)
    speed = SHARED / seconds(lambda: head.read([[*range(SHARED)]]), time.perf_counter)
    share = speed * (weights - model.get_output_embeddings().size) / most
    print(f"The largest matrix alone: {2 * most / 1e9:.0f} G operations a second.")
    print(f"Reading: {speed:.1f} tokens a second, {share:.0%} of that. llama.cpp: {theirs['speed_pp'].max():.1f}")
    for batch, other in theirs["speed_tg"].items():
        Threads(model, batch, 1, head).scores([0] * batch)
        step = Threads(model, batch, STEPS, head).scores
        speed = batch * STEPS / sum(seconds(lambda: step([*range(batch)]), time.perf_counter) for _ in range(STEPS))  # noqa: B023
        print(f"Writing {batch}: {speed:.1f}, {speed * weights / most:.0%} of that. llama.cpp: {other:.1f}")


def memory(count, model=""):
    posts = Corpora().raucg_posts("train")["hate_speech"].drop_duplicates().tolist()
    for size in sorted({100, int(count)}):
        respond(posts[:size], model=model)
        print(f"{size} posts: {peak()}", flush=True)


def panel(count, model=""):
    from functools import partial

    from counterspeech.drafting.panel import panel

    post, _, button, _ = panel(partial(respond, model=model)).children
    for press, post.value in enumerate(Corpora("sample").raucg_posts("train")["hate_speech"].head(int(count)), 1):
        button.click()
        if press % 10 in (0, 1):
            print(f"{press} presses: {peak()}", flush=True)


if __name__ == "__main__":
    launch.keep_freed_memory()
    torch.set_num_threads(1)
    {"drafts": drafts, "tokens": tokens, "memory": memory, "panel": panel}[sys.argv[1]](*sys.argv[2:])
