"""Statistical models: vote aggregation and the prediction of task difficulty."""
