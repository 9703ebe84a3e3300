import struct
import wave

import av
import numpy as np
import pytest

from pipelines.errors import UnusableFile
from pipelines.media.audio import AudioTrack
from tests.support import write_media

NOISE = np.random.default_rng(0).uniform(-0.3, 0.3, (1, 48_000))


def write_wav(path, samples):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 16_000, 0, "NONE", ""))
        file.writeframes((samples * 32768).astype(np.int16).tobytes())
    return path.read_bytes()


@pytest.mark.parametrize("name", ["a.wav", "a.aiff", "a.mp3", "a.flac", "a.w64", "a.au", "a.opus"])
def test_a_file_that_is_cut_off_is_refused_where_it_breaks(name, tmp_path):
    path = write_media(tmp_path / name, sound=NOISE)
    assert AudioTrack.open(path).measured_seconds() == pytest.approx(3, abs=0.1)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(UnusableFile, match=rf"{name}: sound is .*breaks at [12]\.\d\d s"):
        AudioTrack.open(path).measured_seconds()


@pytest.mark.parametrize("stated", [0, 16_000, 0x7FFF_F000, 0x7FFF_FFFF, 0x8000_0000, 0xFFFF_FFFF])
def test_a_wav_whose_header_states_no_true_length_is_read_whole(stated, tmp_path):
    content = bytearray(write_wav(path := tmp_path / "a.wav", NOISE))
    struct.pack_into("<I", content, 4, min(stated + 36, 0xFFFF_FFFF))
    struct.pack_into("<I", content, 40, stated)
    path.write_bytes(content)
    assert AudioTrack.open(path).mono(16_000) == pytest.approx(NOISE[0], abs=1e-4)


@pytest.mark.parametrize("edges", [[16_000, 32_000], [801, 1600, 47_000]])
def test_wavs_that_were_joined_with_cat_are_read_as_one(edges, tmp_path):
    path = tmp_path / "joined.wav"
    path.write_bytes(b"".join([write_wav(path, part) for part in np.split(NOISE[0], edges)]))
    assert AudioTrack.open(path).mono(16_000) == pytest.approx(NOISE[0], abs=1e-4)


@pytest.mark.parametrize(
    "tail", [b"LIST" + struct.pack("<I", 5004) + b"INFO" + b"x" * 5000, b"ID3\4" + b"x" * 5000, bytes(5000)]
)
def test_tags_and_padding_after_the_samples_are_not_audio(tail, tmp_path):
    path = tmp_path / "a.wav"
    path.write_bytes(write_wav(path, NOISE) + tail)
    assert AudioTrack.open(path).measured_seconds() == 3


def stream_copy(source, path, seconds=3, **options):
    with av.open(str(source)) as old, av.open(str(path), "w", options=options) as new:
        stream = new.add_stream_from_template(old.streams.audio[0], opaque=True)
        for packet in old.demux():
            if packet.size and packet.pts * packet.time_base < seconds:
                packet.stream = stream
                new.mux(packet)
    return path


def test_a_flac_that_was_trimmed_by_stream_copy_is_whole(tmp_path):
    trimmed = stream_copy(write_media(tmp_path / "a.flac", sound=NOISE), tmp_path / "b.flac", seconds=1)
    assert AudioTrack.open(trimmed).measured_seconds() == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize(
    ("suffix", "options"),
    [(".wav", {"rf64": "always"}), (".m4a", {"movflags": "empty_moov", "frag_duration": "1000000"})],
)
def test_rf64_and_fragmented_mp4_are_checked_too(suffix, options, tmp_path):
    path = stream_copy(write_media(tmp_path / f"a{suffix}", sound=NOISE), tmp_path / f"b{suffix}", **options)
    assert AudioTrack.open(path).measured_seconds() == pytest.approx(3, abs=0.2)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(UnusableFile, match="sound is cut off"):
        AudioTrack.open(path)


@pytest.mark.parametrize("name", ["a.aiff", "a.m4a"])
def test_joined_files_that_cannot_be_read_as_one_are_refused(name, tmp_path):
    path = write_media(tmp_path / name, sound=NOISE)
    path.write_bytes(path.read_bytes() * 2)
    with pytest.raises(UnusableFile, match="is several files joined together"):
        AudioTrack.open(path)
