"""One training loop on Ray Train and DeepSpeed, and the models that it trains.

`run.train` is the entry point. On the driver, `planning` resolves the user's config with the model's
`spec.TrainSpec` and makes a plan. The `supervisor` runs `loop.train` with that plan on Ray's workers, and
relaunches it when nodes come and go. The `recorder` writes what the loop reports to the `run_folder`,
MLflow and the terminal. To add a model, see `models`.
"""
