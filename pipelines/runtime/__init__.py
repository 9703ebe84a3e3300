"""Running work in other processes: Ray start-up, the actor pool, the batch runner, signals and logs."""
