"""Curation: the checks that decide which frames of a video are fit to train on.

Each tracked face starts as one `Segment` for each run of frames. The checks run in a fixed order, and each
cuts its bad frames out of the segments that are left, so every lost frame has exactly one reason. What
remains is cut into clips. `docs/curation.md` lists the checks and their thresholds.

To add a check, write a function that returns a boolean array, true for each frame of a `Segment` to drop.
Then add a `CurationCheck(name, reason, function)` row to the table beside it:

- `frame_checks.FRAME_CHECKS`, if it looks at the face. It takes the segment and the `CurationConfig`. If it
  needs a new number from the pixels, measure that in `FrameMeasurements`, in the same file.
- `audio_checks.AUDIO_CHECKS`, if it looks at the audio. It takes the segment and the `AlignedAudio`.

`name` is what `--unchecked` takes to switch the check off, and checks may share one. A new name must also be
listed in `config.CHECK_NAMES`, which the command line reads without importing the checks.
"""
