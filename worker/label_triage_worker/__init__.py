"""Background work: RQ jobs, their locks and the timer."""
