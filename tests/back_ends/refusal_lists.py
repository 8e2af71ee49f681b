"""What each back end is known not to run, in `refusals/NAME.txt`. A wrong result is never listed.

To write a list again, run `python -m tests.back_ends.refusal_lists NAME [FAMILY...]`, and read the difference.
"""

import re
import sys
from pathlib import Path

from tests.back_ends.cases import CASES, FAMILIES
from tests.back_ends.table import BACK_ENDS
from tests.back_ends.trials import Failure, Trial, failures, trials_for

FOLDER = Path(__file__).parent / "refusals"
HEADER = "# case | sizes | dtypes | verdict | the start of the message, which is not compared\n"


def read(name):
    """The `Failure` of each listed trial."""
    path = FOLDER / f"{name}.txt"
    lines = path.read_text(encoding="utf-8").splitlines()[1:] if path.exists() else []
    return {
        Trial(case, dtype, sizes): Failure(verdict, reason)
        for case, sizes, dtypes, verdict, reason in (line.split(" | ", 4) for line in lines)
        for dtype in dtypes.split()
    }


def refused(listed):
    """The trials that give no result even for a batch that is not empty."""
    return {trial for trial, failure in listed.items() if not failure.verdict.endswith("when empty")}


def shortened(message):
    """One line, without the paths and the preambles that engines put first."""
    message = re.sub(r".*(Diagnostics:|Status Message:|Node: '\w+')|\S*/\S+/\S*", "", " ".join(message.split()))
    return message.strip()[:160].strip() or "no message"


def write(name, listed):
    rows = {}
    for trial, failure in listed.items():
        rows.setdefault((trial.case, trial.sizes, failure.verdict), ([], shortened(failure.reason)))[0].append(
            trial.dtype
        )
    lines = [
        f"{case} | {sizes} | {' '.join(dtypes)} | {verdict} | {reason}\n"
        for (case, sizes, verdict), (dtypes, reason) in sorted(rows.items())
    ]
    (FOLDER / f"{name}.txt").write_text(HEADER + "".join(lines), encoding="utf-8")


def record(name, families):
    """Write the list. Returns the failures that it may not hold."""
    back_end, old, found = BACK_ENDS[name], read(name), {}
    for family in families:
        trials = trials_for(back_end, family, thorough=True)
        found |= failures(back_end, trials, old)
        more = [trial for trial in trials_for(back_end, family, refused(found), thorough=True) if trial not in trials]
        found |= failures(back_end, more, old)
    kept = {trial: old[trial] for trial in old if trial.case in CASES and CASES[trial.case].family not in families}
    write(name, kept | {trial: failure for trial, failure in found.items() if failure.may_be_listed})
    return {trial: failure for trial, failure in found.items() if not failure.may_be_listed}


if __name__ == "__main__":
    faults = record(sys.argv[1], sys.argv[2:] or FAMILIES)
    sys.exit("\n".join(f"{trial}: {verdict}: {reason}" for trial, (verdict, reason) in faults.items()) or None)
