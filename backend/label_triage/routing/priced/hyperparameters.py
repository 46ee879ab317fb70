"""The constants of the priced policy."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Hyperparameters:
    """The priced policy's tuned values. "Heuristic" means that no derivation is recorded."""

    # Seed. It only initialises the model, which then trains on every task.
    seed_fraction: float = 0.05  # of the tasks; heuristic
    seed_vote_count: int = 3  # per seed task; heuristic
    min_seed_size: int = 20  # tasks; heuristic
    max_seed_size: int = 100  # tasks; heuristic
    max_seed_fraction: float = 0.2  # of the tasks, which overrides min_seed_size; the paper's γ

    # Warm-up. The model improves fast during the first pass, so purchases are deferred unless they pay at the first
    # fraction of the error price. Each training after the first pass advances to the next fraction.
    warmup_schedule: tuple[float, ...] = (0.1, 0.3, 0.6)  # fractions of the error price; heuristic
    max_warmup_tasks: int = 20_000  # voted tasks, as a growing project never ends its first pass; heuristic
    warmup_error_share: float = 0.95  # of a target's errors: spending is irreversible, so margin comes last; heuristic
    exploration_share: float = 0.1  # of the tasks, never deferred; heuristic
    exploration_vote_count: int = 3  # before escalation, so that a model that undervalues votes recovers; heuristic

    # Escalation with no vote. Any task qualifies once the model is calibrated and has either training size.
    min_calibration_answers: int = 10  # expert answers on voted tasks; heuristic
    skip_min_voted_share: float = 0.3  # of the tasks; heuristic
    skip_min_voted_tasks: int = 2000  # tasks; heuristic
    early_skip_difficulty: float = 0.4  # minimum until then, if the forecast is better than random; heuristic

    # Value iteration
    horizon: int = 8  # votes considered after the next one; heuristic
    depth_count: int = 6  # tasks with more votes share the transitions of this vote count; heuristic
    max_traced_tasks: int = 400  # tasks that the transitions are estimated from; heuristic
    risk_kernel_decay: float = 1.5  # of the transitions' smoothing kernel, per risk grid step; heuristic
    depth_kernel_decay: float = 2.5  # of the same kernel, per vote; heuristic
    first_vote_bonus: float = 0.05  # votes: the value of a first vote as training data; heuristic
    price_jitter: float = 0.04  # relative range between tasks, so that a limit can split identical tasks; heuristic

    # Price search
    max_projected_tasks: int = 1500  # tasks in the projection's sample; heuristic
    unvoted_sampling_risk: float = 0.1  # risk assumed for an unvoted task when drawing that sample; heuristic
    sampling_weight_floor: float = 0.05  # added to √risk, the sampling weight; heuristic
    min_error_price: float = 0.5  # votes; heuristic
    max_error_price: float = 2000.0  # expert answers; heuristic
    unreachable_error_slack: float = 1.1  # times the minimum errors, which replaces an infeasible target; heuristic

    # Spot checks. For calibration: calibration_check_scale · (√tasks − √min_checked_project_size).
    calibration_check_scale: float = 2.0  # checks per √task; heuristic
    min_checked_project_size: int = 350  # tasks; a smaller project does not recover their cost; heuristic
    max_calibration_checks: int = 80  # checks; heuristic
    target_check_scale: float = 1.2  # times exposure^⅔, which balances check cost against margin cost; heuristic
    target_proximity: float = 0.6  # of the allowed errors; far fewer expected errors need few checks; heuristic
    target_proximity_exponent: int = 4  # how fast checks fall off below target_proximity; heuristic
    calibration_risk_exponent: float = 2.0  # the sampling weight is risk to this power; heuristic
    target_risk_exponent: float = 0.5  # replaces calibration_risk_exponent under a target; heuristic
    min_checked_loss: float = 0.1  # expected loss, in expert answers, below which calibration skips a label; heuristic
    max_check_share: float = 0.2  # of the experts' share, or of the budget beyond one vote per task; heuristic

    # Stages of a proof; each round advances one. A stage has four z-scores of the error capacity, which price: the
    # choice among the actions, a vote, an escalation and an acceptance. A task whose action fails at its own price
    # waits for the next stage, and is accepted in the last.
    proof_stages: tuple[tuple[float, float, float, float], ...] = ((0, 1, 1, -1), (0, 0.5, 1, -0.5), (0, 0, 1.5, 0))
    min_stage_share: float = 0.2  # accepted tasks per deferred one, below which a stage is skipped; heuristic
    initial_sampling_rate: float = 0.2  # assumed by the first training; each later one uses the previous design's

    # Target margin under a fixed-size audit
    margin_z_score: float = 1.5  # standard deviations; heuristic
    refuted_error_factor: float = 0.7  # multiplies the allowed errors once the audit refutes the target; heuristic

    # Reporting
    high_risk: float = 0.1  # risk above which an accepted task's reason mentions doubt; heuristic
    max_forecast_check_tasks: int = 2000  # seed tasks that the forecast is evaluated on; heuristic
    binding_share_threshold: float = 0.9  # of the experts' share, from which a note blames that limit; heuristic


HYPERPARAMETERS = Hyperparameters()
