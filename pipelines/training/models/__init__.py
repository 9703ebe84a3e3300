"""One module or folder for each model that can be trained."""
