"""A stand-in for sharding's processor. It has a module of its own so that a worker can unpickle it."""


class FaultyProcessor:
    """Meets a bug on the video `bbaf2n`, and runs out of memory on any other."""

    def extract(self, video, rows_file):
        return {}["a bug"] if video.stem == "bbaf2n" else bytes(2**60)
