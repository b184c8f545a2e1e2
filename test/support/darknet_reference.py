"""Darknet's forward pass in plain NumPy, and seeded weights. It shares no code with the import."""

import struct

import numpy as np
from numpy.lib.stride_tricks import as_strided

_EPSILON = 1e-5


def sigmoid(x):
    return 0.5 + 0.5 * np.tanh(x / 2)


ACTIVATIONS = {
    "leaky": lambda x: np.where(x > 0, x, 0.1 * x),
    "linear": lambda x: x,
    "logistic": sigmoid,
    "mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "relu": lambda x: np.maximum(x, 0),
    "swish": lambda x: x * sigmoid(x),
}


class Options(dict):
    def int(self, key, default):
        return int(self.get(key, default))

    def list(self, key, kind=float):
        return [kind(word) for word in self[key].split(",")]


def sections_of(cfg):
    sections = []
    for line in cfg.replace(" ", "").split():
        if line[0] == "[":
            sections.append((line[1:-1], Options()))
        elif line[0] != "#":
            key, value = line.split("=", 1)
            sections[-1][1][key] = value
    return sections


def windows(x, size, stride, before, after, fill):
    """(C, H, W) to (C, rows, columns, size, size)."""
    x = np.pad(x, [(0, 0), (before, after), (before, after)], constant_values=fill)
    rows, columns = ((side - size) // stride + 1 for side in x.shape[1:])
    plane, row, cell = x.strides
    return as_strided(
        x, (len(x), rows, columns, size, size), (plane, row * stride, cell * stride, row, cell)
    )


class Reference:
    """Runs a (3, H, W) image, and draws each layer's weights as it goes.

    `maps` are the logits before the [yolo] layers, and `rows` their boxes as x1, y1, x2, y2,
    score, class; both from the finest grid.
    """

    def __init__(self, cfg, image, seed=0):
        self._random = np.random.default_rng(seed)
        self._values, self._variances, self._size = [], set(), image.shape[1:]
        x, outputs, heads = image.astype(np.float64), [], []
        for kind, options in sections_of(cfg)[1:]:
            if kind == "convolutional":
                logits = self._convolve(x, options)
                x = ACTIVATIONS[options.get("activation", "logistic")](logits)
            elif kind == "maxpool":
                stride = options.int("stride", 1)
                size = options.int("size", stride)
                pad = options.int("padding", size - 1)
                x = windows(x, size, stride, pad // 2, pad - pad // 2, -np.inf).max(axis=(3, 4))
            elif kind == "route":
                groups, group = options.int("groups", 1), options.int("group_id", 0)
                sources = [outputs[index] for index in options.list("layers", int)]
                x = np.concatenate([np.split(source, groups)[group] for source in sources])
            elif kind == "shortcut":
                x = x + sum(outputs[index] for index in options.list("from", int))
                x = ACTIVATIONS[options.get("activation", "linear")](x)
            elif kind == "upsample":
                x = x.repeat(options.int("stride", 2), 1).repeat(options.int("stride", 2), 2)
            elif kind == "yolo":
                heads.append((logits, self._boxes(x, options)))
            else:
                assert kind == "dropout"
            outputs.append(x)
        heads.sort(key=lambda head: -head[0].size)
        self.maps = [logits for logits, _ in heads]
        self.rows = np.concatenate([rows for _, rows in heads])

    def weights(self, version=(0, 2), epsilon=_EPSILON):
        """Return the file for a reader that adds `epsilon` to each variance."""
        values = [
            array + np.float32(_EPSILON - epsilon) * (index in self._variances)
            for index, array in enumerate(self._values)
        ]
        seen = struct.pack("<Q" if version >= (0, 2) else "<I", 32_000_000)
        return struct.pack("<3i", *version, 5) + seen + np.concatenate(values).tobytes()

    def _kept(self, values):
        self._values.append(values.astype("<f4").ravel())
        return self._values[-1].astype(np.float64).reshape(values.shape)

    def _convolve(self, x, options):
        filters, size = options.int("filters", 1), options.int("size", 1)
        groups, stride = options.int("groups", 1), options.int("stride", 1)
        pad = size // 2 if options.int("pad", 0) else options.int("padding", 0)
        normalized = options.int("batch_normalize", 0)
        column = (filters, 1, 1)
        bias = self._kept(self._random.normal(0, 0.3, column))
        if normalized:
            # Variances are small, so that a wrong epsilon shows.
            scale = self._kept(self._random.uniform(0.01, 0.03, column))
            mean = self._kept(self._random.normal(0, 0.3, column))
            self._variances.add(len(self._values))
            variance = self._kept(self._random.uniform(2e-4, 8e-4, column))
        shape = (filters, len(x) // groups, size, size)
        spread = 1 / np.sqrt(np.prod(shape[1:]) * np.mean(x**2))  # keeps deep networks near 1
        kernel = self._kept(self._random.normal(0, spread, shape))
        patches = np.split(windows(x, size, stride, pad, pad, 0), groups)
        y = np.concatenate(
            [
                np.tensordot(part, patch, [(1, 2, 3), (0, 3, 4)])
                for part, patch in zip(np.split(kernel, groups), patches)
            ]
        )
        return ((y - mean) / np.sqrt(variance + _EPSILON) * scale if normalized else y) + bias

    def _boxes(self, x, options):
        anchors = np.reshape(options.list("anchors"), (-1, 2))
        if "mask" in options:
            anchors = anchors[options.list("mask", int)]
        x = x.reshape(len(anchors), -1, *x.shape[1:]).transpose(0, 2, 3, 1)
        if options.int("new_coords", 0):
            sizes = 4 * x[..., 2:4] ** 2
        else:
            sizes, x = np.exp(x[..., 2:4]), sigmoid(x)
        sizes = sizes * anchors[:, None, None]
        scale = float(options.get("scale_x_y", 1))
        cells = np.stack(np.meshgrid(range(x.shape[2]), range(x.shape[1])), axis=-1)
        centres = (cells + x[..., :2] * scale - (scale - 1) / 2) * self._size[0] / x.shape[1]
        scores = x[..., 4:5] * x[..., 5:]
        best = np.stack([scores.max(-1), scores.argmax(-1)], axis=-1)
        return np.concatenate([centres - sizes / 2, centres + sizes / 2, best], -1).reshape(-1, 6)
