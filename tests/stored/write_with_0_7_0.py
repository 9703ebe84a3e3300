"""Writes the folder `0.7.0/` with the code of release 0.7.0. The README says how to run it.

This script imports the internals of that release, so it must not follow later renames.
"""

import io
import json
import os
import shutil
import sys
import tarfile
import wave
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import boto3
import cv2
import numpy as np
import torch
from lipsync_models.discriminator import Discriminator
from lipsync_models.generator import Generator
from lipsync_models.mouth_basis import MouthBasis

from jobs import cli
from lipsync_models import architectures, weights
from lipsync_models.crops import CropSpec
from lipsync_models.expert import Expert
from lipsync_models.lips import Lips, LipsConfig
from lipsync_models.obamanet import ObamaNet, ObamaNetConfig
from lipsync_models.reader import Reader, ReaderConfig
from pipelines import cluster, experiments, registry, sample_footage
from pipelines.api import Options, load_dubber
from pipelines.dataset import sharding
from pipelines.speech import voices
from pipelines.training.run_folder import RunFolder
from tests import support

WORK = Path("/tmp/lipsync-0.7.0")
BUCKET = "s3://bucket/stored"
SENTENCES = {"one": "Pack five bags.", "two": "We watched the waves.", "three": "Maybe more plums."}
SAMPLE_RATE = 16_000
FRAMES = 24
MODIFIED_AT = 1_700_000_000
LIVE_CHANNELS = 2

# These lists are stored in expected.json, so that the tests can repeat the commands.
SHARD_OPTIONS = ["--smallest-face", "48", "--unchecked", "blurred", "not-speaking", "offset"]
TRAIN_OPTIONS = {
    "generator": [
        *["--steps", "60", "--batch-size", "2"],
        *["--init", f"{BUCKET}/init/generator.safetensors"],
        *["--init", f"{BUCKET}/init/discriminator.safetensors"],
    ],
    "lips": [
        *["--steps", "60", "--batch-size", "2", "--synthetic-minutes", "0"],
        *["--init", f"{BUCKET}/init/lips.safetensors"],
    ],
}
MANIFEST = """\
id,video,audio,text,option_quality,option_static,option_crop,option_label,option_speaker
plain,videos/one.mp4,speech.wav,,,,,,
options,videos/one.mp4,speech.wav,,35,yes,0 -1 0 120,yes,largest
text,videos/one.mp4,,Hello.,35,,,,
"""


def lipsync(*arguments, status=0):
    """Run a command of 0.7.0, and return what it printed."""
    with redirect_stdout(io.StringIO()) as output:
        result = cli.main([str(argument) for argument in arguments])
    print(output.getvalue(), flush=True)
    assert result == status, arguments
    return output.getvalue()


@contextmanager
def s3_server():
    """Serve a bucket on loopback. A file in it has the same URL and ETag on every machine."""
    port = support.free_port()
    os.environ.update(
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{port}",
        AWS_ACCESS_KEY_ID="testing",
        AWS_SECRET_ACCESS_KEY="testing",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
    )
    with support.server([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port], port, WORK):
        boto3.client("s3").create_bucket(Bucket="bucket")
        yield


def upload(folder, prefix):
    """Copy a folder into the bucket."""
    for path in Path(folder).rglob("*"):
        if path.is_file():
            key = f"stored/{prefix}/{path.relative_to(folder)}"
            boto3.client("s3").put_object(Bucket="bucket", Key=key, Body=path.read_bytes())


def write_wav(path, samples):
    """Write 16-bit mono samples."""
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes(samples.tobytes())


def write_inputs():
    """Make three short videos in which a public-domain portrait speaks with a synthetic voice."""
    portrait = cv2.imdecode(np.frombuffer(sample_footage.portrait("astronaut.png"), np.uint8), 1)
    cv2.imwrite("portrait.png", cv2.resize(portrait[40:216, 138:314], (128, 128), None, 0, 0, cv2.INTER_AREA))
    voice = voices.LabellingVoice(voices.WOMAN)
    dubber = load_dubber()
    for name, sentence in SENTENCES.items():
        samples = np.concatenate([utterance.pcm for utterance in voice.say(sentence)])
        samples = np.resize(samples, FRAMES * SAMPLE_RATE // 25)
        write_wav(f"{name}.wav", samples)
        dubber.dub("portrait.png", f"{name}.wav", f"{name}.mp4")
        _, frames = support.read_frames(f"{name}.mp4")
        folder = "local-videos" if name == "three" else "videos"
        path = Path("inputs", folder, f"{name}.mp4")
        support.write_media(path, frames, samples[None] / 32768, options={"crf": "24", "preset": "slow"})
        os.utime(path, (MODIFIED_AT, MODIFIED_AT))
    write_wav("inputs/speech.wav", samples[: SAMPLE_RATE * 2 // 5])
    texts = {
        "videos/one.srt": f"1\n00:00:00,000 --> 00:00:00,900\n{SENTENCES['one']}\n",
        "videos/two.txt": f"Text: {SENTENCES['two']}\n",
        "videos/broken.mp4": "This is not a video.\n",
        "splits/train.txt": "one.mp4\nbroken.mp4\n",
        "splits/val.txt": "two.mp4\n",
        "local-splits/train.txt": "three.mp4\n",
        "manifest.csv": MANIFEST,
        "pairs.txt": "video audio\nvideos/one.mp4 speech.wav\n",
    }
    for name, text in texts.items():
        Path("inputs", name).parent.mkdir(exist_ok=True)
        Path("inputs", name).write_text(text)
    upload("inputs", "inputs")


def narrowed(layers):
    """Give every convolution in a nested tuple of layers four channels."""
    if isinstance(layers, tuple):
        return tuple(narrowed(layer) for layer in layers)
    return replace(layers, channels=4)


def save(network, folder):
    """Write a network's weight file into a folder."""
    Path(folder).mkdir(exist_ok=True)
    Path(folder, f"{weights.kind_of(type(network))}.safetensors").write_bytes(weights.serialise(network))


def write_weights():
    """Write an untrained, very narrow network of each kind but the lips, whose run folder has one."""
    torch.manual_seed(0)
    small = architectures.small()
    layer_fields = {
        Expert: (small.expert, ["face_encoder", "audio_encoder"]),
        Generator: (small.generator, ["face_encoder", "audio_encoder", "decoder", "head"]),
        Discriminator: (small.discriminator, ["layers"]),
    }
    for network_class, (config, names) in layer_fields.items():
        changes = {name: narrowed(getattr(config, name)) for name in names}
        network = network_class(replace(config, **changes))
        # With default weights, so narrow a network gives the same output for every input.
        for parameter in network.parameters():
            if parameter.dim() > 1:
                torch.nn.init.kaiming_normal_(parameter)
        save(network, "weights")
    obamanet = ObamaNet(ObamaNetConfig(CropSpec(), (2, 2), lstm_channels=2))
    obamanet.set_basis(MouthBasis.fit(np.random.default_rng(0).normal(0, 0.05, (50, 20, 2)), 5))
    save(obamanet, "weights")
    sizes = {"text_channels": 4, "attention_channels": 4, "decoder_channels": 4}
    save(Reader(ReaderConfig(alphabet=" .ehlo", longest_text=20, **sizes)), "weights")


def write_datasets():
    """Shard a folder on S3, first interrupted and then to the end, and add a folder on disk."""
    from_s3 = ["shard", f"{BUCKET}/inputs/videos", "dataset", "--splits", "inputs/splits", *SHARD_OPTIONS]
    with patch.object(sharding, "publish", side_effect=KeyboardInterrupt):
        lipsync(*from_s3, status=130)
    shutil.copytree("dataset", "dataset-interrupted")
    lipsync(*from_s3)
    first = json.loads(Path("dataset/dataset.json").read_text())
    lipsync("shard", "inputs/local-videos", "dataset", "--splits", "inputs/local-splits")
    shutil.copytree("dataset", "dataset-compacted")
    lipsync("compact", "dataset-compacted")
    return {
        "shard_options": SHARD_OPTIONS,
        "modified_at": MODIFIED_AT,
        "first_index": first,
        "compacted_index": json.loads(Path("dataset-compacted/dataset.json").read_text()),
        "overview": json.loads(lipsync("inspect", "dataset", "--json")),
    }


def write_runs():
    """Stop a generator run and a lips run just after their first checkpoint.

    Only a preset's real widths can be resumed, and their checkpoints take many megabytes. So the runs start
    from weights that are zero in all but two channels. The others stay alike, and compress to almost nothing.
    """
    torch.manual_seed(0)
    small = architectures.small()
    for network in (Generator(small.generator), Discriminator(small.discriminator), Lips(LipsConfig())):
        for parameter in network.parameters():
            parameter.data[LIVE_CHANNELS:] = 0
            if parameter.dim() > 1:
                parameter.data[:, LIVE_CHANNELS:] = 0
        save(network, "init")
    upload("init", "init")
    save_checkpoint = RunFolder.save

    def save_and_stop(*arguments):
        save_checkpoint(*arguments)
        raise KeyboardInterrupt

    for kind, options in TRAIN_OPTIONS.items():
        expert = ["--expert", "weights/expert.safetensors"] if kind == "generator" else []
        folder = f"{kind}-run"
        with patch.object(RunFolder, "save", save_and_stop):
            lipsync("train", kind, "--data", "dataset", "--out", folder, *options, *expert, status=130)
        assert not json.loads(Path(folder, "summary.json").read_text())["finished"]
        with tarfile.open(f"{folder}.tar.xz", "w:xz", preset=9) as archive:
            archive.add(folder, filter=without_owner)
    return TRAIN_OPTIONS


def without_owner(member):
    """Keep the user's name out of an archive."""
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def write_registered_models():
    """Register a model for each branch of the entry file, and record what the expert and the voice give."""
    import mlflow

    for kind in ("generator", "expert", "voice"):
        with experiments.tracked_run("stored", kind, {}) as run:
            pass
        uri = registry.register(f"weights/{kind}.safetensors", kind, run.id, registry.Registration(kind))
        mlflow.artifacts.download_artifacts(uri, dst_path=f"registered/{kind}")
        shutil.rmtree(f"registered/{kind}/code")  # This copy of the whole release takes 4 MB.
    rng = np.random.default_rng(0)
    crops = rng.integers(0, 256, (3, 5, 96, 96, 3), np.uint8)
    mels = rng.uniform(-4, 4, (3, 80, 16)).astype(np.float32)
    scores = mlflow.pyfunc.load_model("models:/expert/1").predict({"crops": crops, "mels": mels})
    spoken = mlflow.pyfunc.load_model("models:/voice/1").predict({"text": ["Hello."], "outfile": ["a.wav"]})
    return {"expert_scores": scores.tolist(), "voice_seconds": float(spoken["seconds"][0])}


def write_catalog():
    """Dub a manifest on S3 with the narrow generator."""
    manifest = f"{BUCKET}/inputs/manifest.csv"
    lipsync("dub-catalog", manifest, "--out", "catalog", "--model", "weights/generator.safetensors")


def write_tracks():
    """Save face tracks that depend on options, and return the faces that they hold."""
    options = Options(tracks="tracks.npz", static=True, crop=(0, -1, 0, 120))
    report = load_dubber().dub("inputs/videos/one.mp4", "inputs/speech.wav", "tracked.mp4", options)
    return [list(face.box) for face in report.faces]


def write_evaluation_and_study():
    """Evaluate the registered generator, make a study of it, and tally one export of made-up ratings."""
    benchmark = ["--pairs", "inputs/pairs.txt", "--frechet", "none"]
    lipsync("evaluate", "--model", "models:/generator/1", "--out", "evaluation", *benchmark)
    lipsync("study", "evaluation", "--out", "study")
    (key_file,) = Path("evaluation/studies").iterdir()
    key = json.loads(key_file.read_text())
    answers = {}
    for name, pair in key["pairs"].items():
        ratings = {}
        for clip, system in pair["clips"].items():
            if system == "undubbed":
                ratings[clip] = {"sync": 1, "quality": 5, "overall": 3}
                preferred = clip
            else:
                ratings[clip] = {"sync": 4, "quality": 1, "overall": 2}
        answers[name] = {"clips": ratings, "preferred": preferred}
    # The study's page writes this file in the viewer's browser.
    export = {"format": "lipsync-ratings", "version": 1, "study": key["study"]}
    export.update(viewer="0123456789abcdef", revision=7, pairs=answers)
    Path("ratings.json").write_text(json.dumps(export, indent=1))
    return json.loads(lipsync("tally", "evaluation", "ratings.json", "--json"))


def main(destination):
    """Write everything in a neutral folder, and copy what the tests need to `destination`."""
    WORK.mkdir()
    os.chdir(WORK)
    os.environ["LIPSYNC_HOME"] = str(WORK / "home")
    os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{WORK}/home/mlflow.db"
    expected = {}
    with s3_server(), cluster.connect():
        write_inputs()
        write_weights()
        expected["tracked_boxes"] = write_tracks()
        expected["dataset"] = write_datasets()
        write_catalog()
        expected["registered"] = write_registered_models()
        expected["tally"] = write_evaluation_and_study()
        expected["train_options"] = write_runs()
    Path("expected.json").write_text(json.dumps(expected, indent=1) + "\n")
    folders = ["inputs", "weights", "dataset", "dataset-interrupted", "catalog", "registered"]
    for name in [*folders, "evaluation", "study"]:
        shutil.copytree(name, destination / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("generator-run.tar.xz", "lips-run.tar.xz", "tracks.npz", "ratings.json", "expected.json"):
        shutil.copy(name, destination)
    shutil.rmtree(WORK)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
