"""Recordings of speech without video, from which the lips model learns what its teacher predicts."""

import posixpath

import numpy as np

from lipsync_models import visemes
from lipsync_models.audio import SAMPLE_RATE
from pipelines import storage
from pipelines.errors import LipsyncError
from pipelines.media.audio import AudioTrack
from pipelines.speech.tts.visemes import LABEL_RATE, Utterance

_SUFFIXES = (".aac", ".aif", ".aiff", ".flac", ".m4a", ".mp3", ".oga", ".ogg", ".opus", ".wav")
_PIECE_SECONDS = 8
_MAX_HOURS = 2  # every worker holds all of it in memory


def _list_recordings(folder: str) -> dict[str, str]:
    """Return the stamp of each audio file below a folder, by its name there."""
    files = {
        name: stamp
        for name, stamp in sorted(storage.list_files(folder).items())
        if posixpath.splitext(name)[1].lower() in _SUFFIXES and "/." not in f"/{name}"
    }
    if not files:
        problem = f"holds no sound files ({', '.join(_SUFFIXES)})"
        raise LipsyncError(f"{folder}: {problem if storage.is_folder(folder) else 'no such folder'}")
    return files


def describe_recordings(folder: str) -> str:
    """Identify the files by their names and sizes, which stay the same when the folder is copied."""
    sizes = {name: storage.size_from_stamp(stamp) for name, stamp in _list_recordings(folder).items()}
    return f"{len(sizes)} files ({storage.fingerprint(sizes)})"


def read_recordings(folder: str) -> list[Utterance]:
    """Cut the audio files below a folder into pieces of a few seconds, whose visemes are unknown."""
    pieces = []
    seconds = 0.0
    for name in _list_recordings(folder):
        with storage.local_copy(storage.join(folder, name)) as path:
            track = AudioTrack.open(path)
            seconds += track.measured_seconds()
            if seconds > _MAX_HOURS * 3600:
                raise LipsyncError(f"{folder}: holds over {_MAX_HOURS} hours of sound; choose a part of it")
            samples = np.nan_to_num(track.mono(SAMPLE_RATE))
        pcm = (samples / max(abs(samples).max(initial=0), 1e-9) * np.iinfo(np.int16).max).astype(np.int16)
        for piece in np.array_split(pcm, max(len(pcm) // (_PIECE_SECONDS * SAMPLE_RATE), 1)):
            labels = np.full(len(piece) * LABEL_RATE // SAMPLE_RATE, visemes.UNKNOWN, np.int8)
            pieces.append(Utterance(piece, labels))
    return pieces
