"""Lower stored traces at two commits, and show how the code and the untuned choices differ."""

import argparse
import shutil
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor

from code_diff.commits import FOLDER, lowered_at, lowered_here
from code_diff.corpus import read_corpus
from code_diff.differences import Verdict, difference, verdict
from code_diff.expected import EXPECTED, digest_line, quick_part

DIFFERENCES = FOLDER / "differences"
_MOST_LISTED = 12
_HARMLESS = {Verdict.SAME, Verdict.SAME_MACHINE_CODE}


def compare(cases, before, after):
    """The cases under each verdict. Each difference is written to a file."""
    shutil.rmtree(DIFFERENCES, ignore_errors=True)
    DIFFERENCES.mkdir(parents=True)
    with ProcessPoolExecutor() as pool:
        verdicts = list(pool.map(verdict, cases, before, after, chunksize=8))
    found = defaultdict(list)
    for case, old, new, outcome in zip(cases, before, after, verdicts, strict=True):
        name = f"{case.name}/{case.target}".replace("/", ".")
        found[outcome].append(name)
        if outcome is not Verdict.SAME:
            (DIFFERENCES / f"{name}.diff").write_text(f"{outcome.value}\n{difference(old, new)}\n")
    return found


def print_verdicts(found):
    for outcome in filter(found.get, Verdict):
        names = found[outcome]
        print(f"{len(names):5} {outcome.value}")
        if outcome not in _HARMLESS:
            print(*(f"        {name}" for name in names[:_MOST_LISTED]), sep="\n")
    if found.keys() != {Verdict.SAME}:
        print(f"Each difference is in {DIFFERENCES}.")


def print_times(cases, before, after):
    for what, untuned in (("Lowering", False), ("Choosing untuned", True)):
        chosen = [n for n, case in enumerate(cases) if (case.trace is None) == untuned]
        old, new = (sum(results[n].seconds for n in chosen) for results in (before, after))
        if chosen:
            print(f"{what} took {old:.1f} s of processor time before, and {new:.1f} s after.")


def accept():
    cases = quick_part(read_corpus())
    lines = map(digest_line, cases, lowered_here(cases))
    EXPECTED.write_text("".join(f"{line}\n" for line in lines))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("before", nargs="?", default="HEAD", help="a commit; by default HEAD")
    parser.add_argument("after", nargs="?", help="a commit; by default the working tree")
    parser.add_argument("--only", default="", help="the cases whose name or target holds this")
    parser.add_argument("--quick", action="store_true", help="the part that `make test` checks")
    parser.add_argument("--traces", action="store_true", help="leave out the untuned choices")
    parser.add_argument("--accept", action="store_true", help="expect today's code in `make test`")
    options = parser.parse_args()
    if options.accept:
        return accept()
    cases = quick_part(read_corpus()) if options.quick else read_corpus()
    cases = [case for case in cases if options.only in f"{case.name}/{case.target}"]
    cases = [case for case in cases if case.trace or not options.traces]
    if not cases:
        parser.error(f"no case's name or target holds {options.only!r}")
    before = lowered_at(options.before, cases)
    after = lowered_at(options.after, cases) if options.after else lowered_here(cases)
    found = compare(cases, before, after)
    print_verdicts(found)
    print_times(cases, before, after)
    return not found.keys() <= _HARMLESS


if __name__ == "__main__":
    sys.exit(main())
