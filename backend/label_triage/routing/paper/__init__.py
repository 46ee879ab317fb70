"""The paper's policy: one decision for each task, from its predicted difficulty."""
