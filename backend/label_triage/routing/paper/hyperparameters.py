"""The constants of the paper's policy."""

from dataclasses import dataclass

PAPER_SEED_FRACTION = 0.2  # γ, the seed's share of the tasks; from the paper
PAPER_VOTE_COUNT = 9  # N, votes per task; from the paper


@dataclass(frozen=True)
class Hyperparameters:
    """The values that this implementation adds to the paper's. "Heuristic" means that no derivation is recorded."""

    max_seed_size: int = 2000  # tasks, beyond which the forecast gains little; heuristic
    refuted_eta_factor: float = 0.5  # multiplies the η for observed difficulty after a refutation; heuristic
    min_votes_without_forecast: int = 3  # per task under a budget, as one vote shows no disagreement; heuristic
    beta_fit_penalty: float = 0.01  # toward the paper's Beta, decisive only in an underdetermined fit; heuristic


HYPERPARAMETERS = Hyperparameters()
