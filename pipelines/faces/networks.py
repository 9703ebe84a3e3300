"""The face detector and the 468-point mesh, run on regions of a picture."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from ai_edge_litert.interpreter import Interpreter

from pipelines.faces.landmarks import OUTER_EYE_CORNERS
from pipelines.faces.model_files import FaceModels
from pipelines.media.frame import Frame
from pipelines.runtime import logs
from pipelines.utils import affine

INPUT_SIZE = 192
_DETECTOR_STRIDE = 4
MARGIN = 1.5  # the mesh was trained on faces that fill two thirds of its input


@dataclass(frozen=True, eq=False)
class Region:
    """A turned square of a picture."""

    centre: np.ndarray
    side: float
    angle: float = 0.0

    @classmethod
    def around(cls, landmarks: np.ndarray) -> "Region":
        """Where the mesh should look for a face that was last seen at these landmarks."""
        left, right = OUTER_EYE_CORNERS
        angle = _direction(landmarks[right] - landmarks[left])
        level = affine.square_view(np.zeros(2), 1, angle, 1)[:, :2]
        points = level @ landmarks[:, :2].T
        low, high = points.min(axis=1), points.max(axis=1)
        centre = (low + high) / 2 @ level
        return cls(centre, float((high - low).max()) * MARGIN, angle)

    def distance(self, other: "Region") -> float:
        """Between the centres, in sides of the larger."""
        return math.dist(self.centre, other.centre) / max(self.side, other.side)

    def holds_same_face(self, other: "Region") -> bool:
        return self.distance(other) < 0.25

    def to_input(self, size: int = INPUT_SIZE) -> np.ndarray:
        return affine.square_view(self.centre, self.side, self.angle, size)


class FaceNetworks:
    def __init__(self, models: FaceModels) -> None:
        self._detector = Network(models.detector)
        self._mesh = Network(models.mesh)

    def detect(self, picture: Frame, region: Region) -> list[Region]:
        """Faces in a region, surest first. They must span about a fifteenth of it."""
        to_input = region.to_input()
        boxes, logits = self._detector.look(picture.sample(to_input, INPUT_SIZE, sharp=False), low=-1)
        found = np.flatnonzero(logits.ravel() > 0)
        boxes = boxes.reshape(-1, 8, 2)[found]  # centre, size, then six points: the eyes first
        row, column = np.divmod(found, INPUT_SIZE // _DETECTOR_STRIDE)
        centres = boxes[:, 0] + (np.column_stack([column, row]) + 0.5) * _DETECTOR_STRIDE - 0.5
        rectangles = np.hstack([centres - boxes[:, 1] / 2, boxes[:, 1]])
        kept = cv2.dnn.NMSBoxes(rectangles.tolist(), logits.ravel()[found].tolist(), 0.0, 0.3)
        return [
            Region(
                affine.apply(affine.invert(to_input), centres[i]),
                float(boxes[i, 1].max()) * MARGIN * region.side / INPUT_SIZE,
                region.angle + _direction(boxes[i, 3] - boxes[i, 2]),
            )
            for i in kept
        ]

    def landmarks(self, picture: Frame, region: Region, least_presence: float = 0) -> np.ndarray | None:
        """The (468, 3) mesh of the face in a region, in picture coordinates, if there is one."""
        to_input = region.to_input()
        points, presence = self._mesh.look(picture.sample(to_input, INPUT_SIZE, sharp=False), low=0)
        if presence.item() < least_presence:
            return None
        # The mesh counts from the corner of the first pixel, not from its centre.
        to_picture = affine.compose(affine.invert(to_input), affine.translation(-0.5, -0.5))
        return affine.apply(to_picture, points.reshape(-1, 3))


class Network:
    def __init__(self, model: bytes) -> None:
        with logs.mute_native_stderr():
            self._interpreter = Interpreter(model_content=model, num_threads=1)
            self._interpreter.allocate_tensors()
        self._input = self._interpreter.tensor(self._interpreter.get_input_details()[0]["index"])
        self._outputs = [output["index"] for output in self._interpreter.get_output_details()]

    def __call__(self, tensor: np.ndarray) -> list[np.ndarray]:
        self._input()[0] = tensor
        return self._run()

    def look(self, image: np.ndarray, low: int) -> list[np.ndarray]:
        """The outputs for an RGB image, which is scaled to run from `low` to 1."""
        cv2.addWeighted(image, (1 - low) / 255, image, 0, low, self._input()[0], cv2.CV_32F)
        return self._run()

    def _run(self) -> list[np.ndarray]:
        self._interpreter.invoke()
        return [self._interpreter.get_tensor(index) for index in self._outputs]


def _direction(vector: np.ndarray) -> float:
    return math.atan2(vector[1], vector[0])
