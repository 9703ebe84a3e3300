"""A close look at the lips. The face mesh takes teeth for lip, and often parts lips that are shut.

MediaPipe's attention mesh has a branch for the lips, which is fed a window of its trunk's features. LiteRT
lacks the operators that cut that window, so trunk and branch are run apart and it is cut here.
"""

from copy import copy

import cv2
import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from pipelines.faces.mouths import JAW, OUTLINE
from pipelines.faces.networks import INPUT_SIZE, Network, Region
from pipelines.media.frame import Frame
from pipelines.utils import affine

# Tensors of the model file, whose digest is checked.
_IMAGE, _FEATURES, _WINDOW, _POINTS = 0, 35, 199, 697
_STRIDE, _WINDOW_SIZE, _MARGIN = 4, 16, 1.5
_BIAS = np.array([0, 1])  # it draws shut lips a pixel of its input above their seam
# The branch gives contours from the outside in, each as its lower curve and then the rest of its upper one.
_LOWER, _UPPER = np.arange(11), np.array([0, *range(11, 20), 10])
_CURVES = np.array([_UPPER, _UPPER + 20, _LOWER + 20, _LOWER])


class LipMesh:
    def __init__(self, model: bytes) -> None:
        whole = schema.ModelT.InitFromPackedBuf(model, 0)
        self._trunk = Network(_part(whole, _IMAGE, _FEATURES))
        self._branch = Network(_part(whole, _WINDOW, _POINTS))

    def lips(self, picture: Frame, landmarks: np.ndarray) -> np.ndarray:
        """The four (11, 2) lip curves of a face's outline, in picture coordinates."""
        to_input = Region.around(landmarks).to_input()
        (features,) = self._trunk.look(picture.sample(to_input, INPUT_SIZE), low=0)
        to_features = affine.compose(affine.translation(0.5, 0.5) / _STRIDE, to_input)
        from_window = _window(affine.apply(to_features, landmarks[OUTLINE[:JAW], :2]))
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        window = [
            cv2.warpAffine(plane, from_window, (_WINDOW_SIZE,) * 2, flags=flags)
            for plane in cv2.split(features[0])
        ]
        (points,) = self._branch(cv2.merge(window))
        in_features = affine.apply(from_window, points[0, _CURVES] / _STRIDE) + _BIAS / _STRIDE
        return affine.apply(affine.invert(to_features), in_features)

    def refine(self, picture: Frame, landmarks: np.ndarray) -> np.ndarray:
        """Return a copy of a face's (468, 3) landmarks in which this mesh has placed the lip curves."""
        refined = landmarks.copy()
        refined[OUTLINE[:JAW], :2] = self.lips(picture, landmarks)
        return refined


def _window(lips: np.ndarray) -> np.ndarray:
    """The map from a window onto the box round some lips, level with their corners."""
    across = (lips[0, -1] - lips[0, 0]) / np.linalg.norm(lips[0, -1] - lips[0, 0])
    axes = np.array([across, (-across[1], across[0])])
    level = lips.reshape(-1, 2) @ axes.T
    centre, size = (level.max(axis=0) + level.min(axis=0)) / 2, np.ptp(level, axis=0) * _MARGIN
    return axes.T @ np.column_stack([np.diag(size / _WINDOW_SIZE), centre - size / 2])


def _part(whole: schema.ModelT, source: int, result: int) -> bytes:
    """A model of just the operators that lead from one tensor to another."""
    graph, needed = copy(whole.subgraphs[0]), {result}
    operators: list[schema.OperatorT] = []
    for operator in reversed(graph.operators):
        if needed.intersection(operator.outputs) - {source}:
            needed.update(operator.inputs)
            operators.insert(0, copy(operator))
    renumbered = {old: new for new, old in enumerate(sorted(needed))}
    for operator in operators:
        operator.inputs, operator.outputs = (
            [renumbered[i] for i in ends] for ends in (operator.inputs, operator.outputs)
        )
    graph.tensors, graph.operators = [graph.tensors[old] for old in renumbered], operators
    graph.inputs, graph.outputs = [renumbered[source]], [renumbered[result]]
    model, builder = copy(whole), flatbuffers.Builder()
    model.subgraphs = [graph]
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())
