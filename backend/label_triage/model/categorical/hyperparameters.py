"""The tuned constants of the categorical model. Limits on time and memory are in the modules that apply them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Hyperparameters:
    """Unless its comment gives another origin, a value is part of the defaults tuned jointly on eight recorded sets.

    docs/benchmarks.md names the sets that were held out. A `_strength` is a prior's pseudo-count, and a `_precision`
    is the inverse variance of a Gaussian prior.

    An ablation gives the change in log loss on the tasks with no expert answer: the geometric mean over 54 paired fits
    to fixed vote prefixes of the nine recorded sets of under 2,000 items, held-out sets included. A replay's objective
    is cost + error_cost · error rate. A value with no figure was not ablated alone.
    """

    # Annotators
    competence_levels: tuple[float, ...] = (0.02, 0.2, 0.4, 0.6, 0.75, 0.88, 0.98)  # the support of θ
    level_prior: tuple[float, ...] = (0.05, 0.04, 0.06, 0.1, 0.15, 0.25, 0.35)  # P(level) before any vote
    level_prior_strength: float = 10.0  # annotators. Ablation, fixed level shares: +0.2%
    spam_prior_strength: float = 4.0  # spam votes; shrinks ξ toward uniform. Ablation, uniform ξ: +0.9%
    next_voter_level_count: int = 3  # competence quantile groups. With one, the replays' objective is +0.8% ± 0.5

    # Confusion matrix
    prior_accuracy: float = 0.85  # of a non-spam vote
    accuracy_prior_strength: float = 3.0  # votes; tuned so that 20 expert answers calibrate one simulated annotator
    min_accuracy_ratio: float = 1.2  # lower bound on the pooled accuracy, as a multiple of 1 / classes
    confusion_prior_strength: float = 5.0  # votes; shrinks each row toward uniform errors. Ablation, symmetric C: +3.6%

    # Dirichlet concentration. Ablation, independent votes: +1.4%. Fitting α gains nothing on the recorded sets, but
    # a fixed α raises the replays' objective by 5% on a simulated crowd with independent errors.
    prior_concentration: float = 2.5
    concentration_precision: float = 5.0  # of the log concentration
    min_concentration: float = 1.5
    max_concentration: float = 5.0  # agreement cannot reveal shared errors, so only experts can justify more

    # Class prior from content and import order
    em_stage_count: int = 2  # each stage starts by fitting the class prior. Ablation, one stage: +2.5%
    em_iterations: int = 5  # in each stage
    embedding_weight_precision: float = 0.3  # about a mean of 0. Ablation, no content: +57%
    class_offset_precision: float = 4.0  # of a class's log share. Ablation, no offsets: +10%
    order_bandwidths: tuple[int, ...] = (4, 16, 64, 256, 1024, 4096)  # tasks: decay lengths of the exponential kernel
    order_prior_strength: float = 2.0  # tasks; shrinks the local mean where few neighbours have votes
    order_min_z_score: float = 4.0  # of the correlation between local mean and target; shuffled imports stay below it
    order_weight_precision: float = 4.0  # about a mean of 1, as in Bayes' rule; tuned on sorted recorded sets
    sorted_offset_precision: float = 1e4  # fixes class offsets at 0: fitted to a sorted prefix, they would be biased

    # Model votes and pre-fills
    prior_model_weight: float = 1.0  # log odds that the versions' answers add to a class, together; heuristic
    model_weight_precision: float = 1.0  # of one version's weight, times the number of versions
    prior_model_factor: float = (
        0.6  # until experts answer, as agreement hides shared errors; tuned on two recorded sets
    )
    model_calibration_precision: float = 6.0  # of the factor by which expert answers rescale the models' evidence
    copy_levels: tuple[float, ...] = (0, 0.3, 0.6, 0.9, 0.995)  # the support of q
    copy_level_prior: tuple[float, ...] = (0.6, 0.15, 0.08, 0.07, 0.1)  # heuristic
    fast_lead_share: float = 0.25  # of the median time of a vote that changes its pre-fill; heuristic
    fast_copy_likelihood_ratio: float = 4.0  # P(faster than that | copy) / P(faster | read); heuristic

    # Task discrimination. Ablation: +0.5%, and +40% in the replays' objective on a simulated crowd that guesses on the
    # quarter of the tasks that a feature identifies.
    discrimination_iterations: int = 8
    discrimination_prior_slope: float = 3.0  # log prior per unit of discrimination, which favours high values
    discrimination_min_z_score: float = 2.5  # of the correlation between predicted and observed excess disagreement
    min_bin_task_count: int = 12
    max_bin_count: int = 8

    # Calibration on expert answers. Content is learnt from votes, so the larger the share of the class variance that
    # it explains, the more a vote only repeats it. `redundancy_discount` applies in full at a share of 1.
    prior_vote_weight: float = 0.9
    prior_content_weight: float = 0.9
    calibration_weight_precision: float = 25.0  # Ablation, fixed weights: +1.1%
    calibration_offset_precision: float = 20.0  # tuned on the ablations' fits. Ablation, no offsets: +0.4%
    min_vote_weight: float = 0.1
    redundancy_discount: float = 0.4  # subtracted from prior_vote_weight. Ablation: +2.3%


HYPERPARAMS = Hyperparameters()
