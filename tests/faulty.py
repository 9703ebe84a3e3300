"""Stands in for what examines a video in sharding's isolated process."""


class FaultyExaminer:
    def examine(self, video, spool):
        return {}["a bug"] if video.stem == "bbaf2n" else bytes(2**60)
