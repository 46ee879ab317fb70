"""How often the audit's bound is violated, and how often a proof is false, on simulated projects.

    python -m benchmarks.audit [--projects 2000] [--audit N]

The audit is the product's own code. The crowd, the policy, the experts and the manager are simulated, and work against
it: the policy accepts as many labels as the proof allows. A violation counts if it occurs at any evaluation.
"""

import argparse

import numpy as np

from tests.support.audit_simulation import SCENARIOS, simulate_projects


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--projects", type=int, default=2000, help="for each scenario")
    parser.add_argument("--audit", type=int, help="a fixed-size audit of this many draws, in place of a proof")
    options = parser.parse_args()
    print("| Scenario | Ends proved | False proof | Bound violated |\n" + "|---" * 4 + "|")
    for scenario in SCENARIOS:
        rows = [
            (project.audit.verdict == "proved", project.has_false_proof, project.was_bound_violated)
            for project in simulate_projects(scenario, options.projects, options.audit)
        ]
        print(f"| {scenario.name} | {' | '.join(f'{rate:.1%}' for rate in np.mean(rows, axis=0))} |", flush=True)


if __name__ == "__main__":
    main()
