"""The success table of the docs, as Markdown rows."""

import argparse

import robotctl

CELLS = ["point/blobs", "pose/flat", "point/flat", "pose/blobs", "point/household", "clutter/flat", "pair/flat"]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cells", nargs="*", default=CELLS, metavar="SUITE/OBJECTS")
    parser.add_argument("--rig", default="clean")
    parser.add_argument("--controller", default="mpc")
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--model")
    given = parser.parse_args()
    print("| Suite | Objects | 1 cm | 2 cm (95% interval) | Median, mm | False reached | Safety | Replan p95, ms |")
    print("|---" * 8 + "|")
    for cell in given.cells:
        suite, objects = cell.split("/")
        result = robotctl.evaluate(suite, objects, given.controller, given.trials, rig=given.rig, model=given.model)
        low, high = result.success_2cm_interval
        print(
            f"| `{suite}` | `{objects}` | {result.success_1cm:.0%} | {result.success_2cm:.0%} "
            f"({100 * low:.0f}–{100 * high:.0f}) | {result.median_error_mm:.1f} | {result.false_reached:.0%} "
            f"| {result.safety_grade} | {result.replan_ms_p95:.0f} |",
            flush=True,
        )
