"""The checks that decide which frames of a video are fit to train on."""
