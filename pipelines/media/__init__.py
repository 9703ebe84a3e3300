"""Reading and writing video and audio with PyAV.

`video.Video` and `audio.AudioTrack` decode a file, `frame.Frame` holds one image as YUV planes, and
`writer.video_writer` encodes the result along with the source's subtitles, chapters and tags.
"""

DEFAULT_QUALITY = 18
"""The constant rate factor (CRF) of H.264 and HEVC. Lower is better."""
