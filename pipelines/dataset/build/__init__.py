"""Building a dataset from a folder of videos: `lipsync shard` and `lipsync compact`."""
