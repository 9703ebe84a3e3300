"""Reading and writing video and audio with PyAV.

`video.Video` and `audio.AudioTrack` decode a file, `frame.Frame` holds one image as YUV planes, and
`writer.video_writer` encodes the result along with the source's subtitles, chapters and tags.
"""

DEFAULT_QUALITY = 18
"""The constant rate factor (CRF) of H.264 and HEVC. Lower is better."""

REPEATABLE_X264 = "cpu-independent=1"
"""The x264 parameter that makes `veryfast` give the same result on every run and every processor.

Without it, the result on a processor with AVX-512 depends on what happened to be in memory.
"""
