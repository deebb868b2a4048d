"""Checks the CUDA path on a real GPU and times it, from a checkout and within 8 minutes."""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.gpu import wheels
from benchmarks.gpu.runner import Runner, Step

SECONDS_IN_ALL = 465  # with the clean-up, under 8 minutes
REHEARSAL_SCALE = 0.001
CARD = Step("The card", "benchmarks.gpu.parity:card", 60)
# The most valuable come first. The early limits allow for Numba, which compiles each kernel at its first use.
STEPS = (
    Step("Kernel parity", "benchmarks.gpu.parity:kernels", 150),
    Step("Batch parity", "benchmarks.gpu.parity:batches", 120),
    Step("Training in fp32", "benchmarks.gpu.training:fp32", 120),
    Step("Training in bf16", "benchmarks.gpu.training:bf16", 45),
    Step("Training in fp16", "benchmarks.gpu.training:fp16", 45),
    Step("Default settings, and predictions", "benchmarks.gpu.predictions:defaults", 150),
    Step("The commands predict and compare", "benchmarks.gpu.predictions:commands", 90),
    Step("Training in deterministic mode", "benchmarks.gpu.training:deterministic", 45),
    Step("Training at a dataset preset's sizes", "benchmarks.gpu.training:preset_sizes", 90),
    Step("Kernel times", "benchmarks.gpu.timings:kernels", 45),
    Step("Batch times", "benchmarks.gpu.timings:batches", 100),
    Step("Large samples", "benchmarks.gpu.timings:large_samples", 100),
    Step("Learning, and the wait for data", "benchmarks.gpu.training:learning", 60),
    Step("Signed distance times", "benchmarks.gpu.timings:distances", 60),
    Step("Training with torch.compile", "benchmarks.gpu.training:compiled", 180),
)


def share(text: str) -> float:
    if not REHEARSAL_SCALE <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not from {REHEARSAL_SCALE} to 1")
    return float(text)


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="run the same steps on the CPU, small and untimed")
    parser.add_argument("--scale", type=share, help="shrink the timed data, for a quick look")
    parser.add_argument("--only", metavar="TEXT", default="", help="run the steps whose titles hold this text")
    parser.add_argument("--wheels", type=Path, default=wheels.FOLDER, metavar="DIR", help="default: gpu-wheels")
    parser.add_argument("--gather", action="store_true", help="download the wheels that a bare node lacks, and end")
    parser.add_argument("--python", default="3.12", metavar="X.Y", help="the node's, for --gather (%(default)s)")
    parser.add_argument("--machine", default="x86_64", help="the node's `uname -m`, for --gather (%(default)s)")
    return parser


def main() -> int:
    deadline = time.monotonic() + SECONDS_IN_ALL
    args = parser().parse_args()
    if args.gather:
        wheels.gather(args.wheels, args.python, args.machine)
        return 0
    steps = [step for step in STEPS if args.only.lower() in step.title.lower()]
    if not steps:
        raise SystemExit(f"--only: no step has '{args.only}' in its title: {'; '.join(step.title for step in STEPS)}.")
    scale = args.scale or (REHEARSAL_SCALE if args.rehearse else 1.0)
    with tempfile.TemporaryDirectory(prefix="gpu-check-", ignore_cleanup_errors=True) as folder:
        import_path = wheels.import_path(args.wheels, Path(folder, "wheels"))
        runner = Runner(Path(folder), import_path, deadline, scale, args.rehearse)
        if not runner.passes(CARD):
            return 1
        if warning := wheels.mismatch(args.wheels):
            print(warning, flush=True)
        failed = [step.title for step in steps if not runner.passes(step)]
    print(f"{len(steps) - len(failed)} of {len(steps)} steps passed{' in rehearsal' if args.rehearse else ''}.")
    if failed:
        print(f"Failed: {'; '.join(failed)}.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
