"""Where models come from and go to: references, downloads, MLflow runs and the MLflow registry."""
