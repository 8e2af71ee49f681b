"""Tables in Markdown, and targets that decide the exit status."""

import os
import sys

import numpy as np
import threadpoolctl

TOLERANCE = 5e-4  # of the largest value in TensorFlow's result


def relative_error(got, want):
    if got.shape != want.shape:
        return float("inf")
    return float(np.abs(got - want.astype(float)).max(initial=0) / (np.abs(want).max(initial=0) or 1))


def require_match(got, want, what):
    """A time means nothing if the values are wrong."""
    error = relative_error(got, want)
    if not error <= TOLERANCE:
        raise SystemExit(f"{what} is off by {error:.1e} of TensorFlow's largest output")


def print_machine():
    blas = [
        f"{info['internal_api']} {info['version']} ({info.get('architecture')} kernels)"
        for info in threadpoolctl.threadpool_info()
    ]
    print(
        f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}, NumPy {np.__version__}, {', '.join(blas)}", flush=True
    )


def print_table(title, header, rows):
    print(f"\n{title}\n")
    for row in (header, ["---", *["--:"] * (len(header) - 1)], *rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def finish(targets):
    """Print each (what, measured, most allowed), and exit with status 1 if any is missed."""
    rows = [
        (what, f"{value:.3g}", f"{limit:g}", "met" if value <= limit else "MISSED") for what, value, limit in targets
    ]
    print_table("Targets", ["", "Measured", "At most", ""], rows)
    sys.exit(any(row[-1] != "met" for row in rows))
