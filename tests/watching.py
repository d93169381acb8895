"""Watches a run from inside its kernels, which start with this file as PYTHONSTARTUP.

For each stage that is built, `watched.jsonl` in the run folder gets the settings that the recipe read, those of them
that its key lacks, the same for the files under `data/`, the steps that it took, and the models that it loaded while
another copy was alive.
"""


def watch(patch=setattr):
    import gc
    import json
    import sys
    import weakref
    from pathlib import Path

    import torch
    from torch.optim.optimizer import register_optimizer_step_post_hook

    from counterspeech.files import DATA
    from counterspeech.models import loading
    from counterspeech.runs.stages import covers
    from counterspeech.runs.store import Run
    from counterspeech.settings import Section, Settings

    harmless = ("run", "llm.timeout", "llm.retries", "llm.concurrency")  # they change no result
    sections, reading, loaded, twice = {}, [set()], {}, []
    plain = {name: getattr(Settings, name) for name in ("model_dump", "model_copy", "flat", "__iter__")}
    make, load_model = Run.make, loading.load_model

    steps, opened, replaced = [0], set(), {}

    def count_step(optimizer, *_):
        [first, *_] = optimizer.param_groups[0]["params"]
        steps[0] += len(first) if type(optimizer) is torch.optim.Adam else 1  # the sampler's: a step for each chain

    def note_file(event, given):
        if event == "open" and isinstance(given[0], str) and given[0].startswith(str(DATA)):
            opened.add(Path(given[0]).relative_to(DATA).as_posix())

    if patch is setattr:  # neither can be undone
        register_optimizer_step_post_hook(count_step)
        sys.addaudithook(note_file)

    def name_sections(section, prefix=""):
        sections[id(section)] = section, prefix
        for name, value in vars(section).items():
            if isinstance(value, Section):
                name_sections(value, f"{prefix}{name}.")

    def note(section, names):
        if id(section) in sections:
            values, prefix = object.__getattribute__(section, "__dict__"), sections[id(section)][1]
            names = set(names) - replaced.get(id(section), set())
            reading[-1].update(prefix + n for n in names if n in values and not isinstance(values[n], Section))

    def attribute(section, name):
        note(section, [name])
        return object.__getattribute__(section, name)

    def model_dump(section, **options):
        note(section, options.get("include") or type(section).model_fields)
        return plain["model_dump"](section, **options)

    def model_copy(section, **options):
        copy = plain["model_copy"](section, **options)
        if id(section) in sections:
            sections[id(copy)] = copy, sections[id(section)][1]
            replaced[id(copy)] = {*replaced.get(id(section), ()), *options.get("update", ())}  # no settings now
        return copy

    def fields(section):
        note(section, type(section).model_fields)
        return plain["__iter__"](section)

    class Flat(dict):
        def __getitem__(self, name):
            reading[-1].add(name)
            return super().__getitem__(name)

        def get(self, name, default=None):
            return self[name] if name in self else default  # noqa: SIM401

    def apart(work, *arguments):
        """The work's result, and what it read."""
        reading.append(set())
        try:
            return work(*arguments), reading[-1]
        finally:
            reading.pop()

    def in_key(run, name, setting):
        stage = run.stages[name]
        # Shipped weights keep their key under another seed or other data.
        needs = [need for need in stage.needs if not (run.stages[need].weights and covers(["seed", "data"], setting))]
        return covers(stage.reads, setting) or any(in_key(run, need, setting) for need in needs)

    def watched_make(run, stage, build):
        name, read = getattr(stage, "name", stage), set()

        def watched(folder):
            twice.clear()
            before, already = steps[0], set(opened)
            opened.clear()
            read.update(one for one in apart(build, folder)[1] if not covers(harmless, one))
            row = {"stage": name, "notebook": run.stages[name].notebook, "read": sorted(read), "twice": twice}
            row["unkeyed"] = [one for one in row["read"] if not in_key(run, name, one)]
            files = sorted(name for name in opened if not name.startswith(("sample/", "pretrained/")))
            keyed = {source for one in (name, *run.below(name)) for source in run.stages[one].sources}
            row |= {"steps": steps[0] - before, "files": files, "unkeyed_files": sorted(set(files) - keyed)}
            opened.update(already)
            with (run.folder / "watched.jsonl").open("a", encoding="utf-8") as file:
                print(json.dumps(row), file=file)

        name_sections(run.settings)
        watched.__wrapped__ = build  # so the stage records the recipe's own code
        folder = apart(make, run, stage, watched)[0]
        reading[-1].update(read)  # a stage made inside another is part of that one's recipe
        return folder

    def watched_load(name, *arguments, **options):
        if name in loaded and loaded[name]() is not None:
            gc.collect()
            twice.extend([name] * (loaded[name]() is not None))
        loaded[name] = weakref.ref(model := load_model(name, *arguments, **options))
        return model

    watched_load.__wrapped__ = load_model
    patch(loading, "load_model", watched_load)
    patch(Run, "make", watched_make)
    patch(Settings, "flat", lambda settings: Flat(apart(plain["flat"], settings)[0]))
    hooks = {"__getattribute__": attribute, "model_dump": model_dump, "model_copy": model_copy, "__iter__": fields}
    for name, hook in hooks.items():
        patch(Section, name, hook)


if __name__ == "__main__":
    import runpy

    # A stage's hash follows a cell's functions, but not the runner's. Under this name the watch stays out of it.
    runpy.run_path(__file__, run_name="counterspeech.runs.watching")["watch"]()
