"""`run`, `validate`, `download` and `lab`."""

import argparse
from pathlib import Path

from counterspeech.commands import Commands, comma_list
from counterspeech.errors import UserError


def _run(args: argparse.Namespace) -> None:
    from counterspeech import launch
    from counterspeech.models.loading import describe_device
    from counterspeech.runs import checks
    from counterspeech.settings import parse_override

    if args.random_weights and not args.rehearse:
        raise UserError("--random-weights goes with --rehearse: a run on random weights would give no result.")
    flags = {"run.systems": args.systems, "run.reuse": args.reuse, "run.pretrained": args.pretrained}
    if len(args.data) > 2 or (args.column and not args.data):
        raise UserError("--data takes a file of pairs, then any file of test pairs. --column picks their headers.")
    flags |= dict(zip(("data.file", "data.test_file"), args.data, strict=False))
    flags |= {"data.columns": args.column, "knowledge.source": args.knowledge, "run.metrics": args.metrics}
    overrides = dict(map(parse_override, args.set)) | {name: value for name, value in flags.items() if value}
    run = checks.checked_run(args.profile, args.workdir, overrides, borrow=False)
    if args.random_weights:
        from counterspeech.runs.hot_loops import try_hot_loops

        print(describe_device(args.gpus, run.settings.run.precision))
        try_hot_loops(run.settings)
        return
    from counterspeech.runs.plan import make_plan

    checks.check_inputs(run, args.gpus)
    plan = make_plan(run, args.only, args.redo)
    if launch.rank() == 0:
        for line in checks.about_shipped(run, [job.stage for job in plan.jobs]):
            print(line)
    if args.dry_run:
        from counterspeech.runs.dry_run import describe

        print(f"The {run.label}, in {run.folder}:\n{describe(plan)}")
        return
    print(describe_device(args.gpus, run.settings.run.precision))
    checks.check_models(plan.models)
    checks.check_roles(run)  # again, now that every model's configuration is here
    if args.rehearse:
        from counterspeech.runs.rehearsal import rehearse

        rehearse(plan)
        return
    from counterspeech.runs.execute import carry_out

    carry_out(plan, args.gpus)
    if launch.rank() == 0:
        from counterspeech.runs import report

        replies = report.export_replies(plan.run)
        print(f"\nThe raw, unscreened replies of {len(replies)} systems are in {run.folder / 'replies'}")
        print(f"The report is {report.write_report(plan.run, replies)}")


def _validate(args: argparse.Namespace) -> None:
    from counterspeech.runs.validation import validate

    validate(args.folder, reuse=args.reuse, tolerance=args.tolerance)
    print(f"{args.folder} is valid.")


def _download(args: argparse.Namespace) -> None:
    from counterspeech.data import downloads
    from counterspeech.drafting.responding import shipped_models
    from counterspeech.models.loading import download
    from counterspeech.runs import manifest
    from counterspeech.runs.store import Run

    settings = Run(args.profile).settings
    if settings.data.source == "real":
        for pin in downloads.pins().values():
            print(downloads.fetch(pin))
    for name in sorted({*manifest.model_names(settings), *shipped_models()}):
        download(name)
        print(name)


def _lab(args: argparse.Namespace) -> None:
    from counterspeech.runs import lab

    options = ["--no-browser"] if args.no_browser else []
    if args.port is not None:
        options.append(f"--port={args.port}")
    lab.open_lab(args.folder or lab.default_folder(), options)


def add_to(commands: Commands) -> None:
    profile = {"default": "", "metavar": "P", "help": "demo (the default), cpu, gpu-day, paper, or a TOML file"}

    run = commands.add_parser("run", help="run the notebooks in order; run it again to resume")
    run.add_argument("--profile", **profile)  # type: ignore[arg-type]
    run.add_argument("--only", type=comma_list, default=[], metavar="05,07", help="only these notebooks")
    run.add_argument("--systems", type=comma_list, default=[], metavar="a,b", help="make and score only these, or none")
    run.add_argument("--metrics", type=comma_list, default=[], metavar="a,b", help="score only these metrics")
    run.add_argument("--redo", type=comma_list, default=[], metavar="STAGE", help="remake these, and what needs them")
    run.add_argument("--set", action="append", default=[], metavar="key=value", help="change a setting; repeatable")
    run.add_argument("--data", nargs="+", default=[], metavar="FILE", help="your own pairs, then any test pairs")
    run.add_argument("--column", action="append", default=[], metavar="NAME=THEIRS", help="for --data; repeatable")
    run.add_argument("--knowledge", metavar="K", help="for RAUCG: a table with a text column, facts or fact-checks")
    run.add_argument("--workdir", default="", metavar="D", help="the run folder; it keeps its settings")
    run.add_argument("--from", dest="reuse", metavar="D", help="reuse another run's unchanged stages")
    run.add_argument("--pretrained", action="store_true", help="use the shipped weights instead of training them")
    run.add_argument("--gpus", type=int, default=1, metavar="N", help="share the work between N GPUs")
    trial = run.add_mutually_exclusive_group()
    trial.add_argument("--dry-run", action="store_true", help="list the stages, downloads and memory, and stop")
    trial.add_argument("--rehearse", action="store_true", help="try each stage briefly, and project its time")
    run.add_argument("--random-weights", action="store_true", help="with --rehearse: try the models with no download")
    run.set_defaults(action=_run)

    validate = commands.add_parser("validate", help="rerun a run's notebooks and compare their checked figures")
    validate.add_argument("folder", type=Path, metavar="D", help="the run folder")
    validate.add_argument("--reuse", action="store_true", help="keep the run's trained weights")
    validate.add_argument("--tolerance", type=float, metavar="T", help="how far a figure may differ (0; on a GPU 0.05)")
    validate.set_defaults(action=_validate)

    download = commands.add_parser("download", help="fetch a profile's models and data, for offline use")
    download.add_argument("--profile", **profile)  # type: ignore[arg-type]
    download.set_defaults(action=_download)

    lab = commands.add_parser("lab", help="open working copies of the notebooks and docs in JupyterLab")
    where = "their folder (default: lab in a checkout, or else counterspeech-lab); files there are kept"
    lab.add_argument("folder", nargs="?", type=Path, metavar="D", help=where)
    lab.add_argument("--port", type=int, metavar="N", help="serve on this port (default: 8888, or the next free one)")
    lab.add_argument("--no-browser", action="store_true", help="only print the address")
    lab.set_defaults(action=_lab)
