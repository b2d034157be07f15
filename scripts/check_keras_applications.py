"""Hold the reader of Keras files against one member of each family in `keras.applications`.

    check_keras_applications.py [NAME...]

Exits 1 if the features of any differ by more than a thousandth of their range.
"""

import sys
import tempfile
from pathlib import Path

import keras
import numpy as np

import graphdef as gd

MEMBERS = """ConvNeXtTiny DenseNet121 EfficientNetB0 EfficientNetV2B0 InceptionResNetV2 InceptionV3 MobileNet
MobileNetV2 MobileNetV3Small NASNetMobile ResNet50 ResNet50V2 VGG16 Xception"""


def error_of(name, folder):
    keras.utils.set_random_seed(0)
    model, rng = getattr(keras.applications, name)(weights=None, include_top=False, input_shape=(96, 96, 3)), np.random
    for weight in model.weights:
        if len(weight.shape) == 1:  # the others are random already
            weight.assign(weight + rng.uniform(0, 0.2, weight.shape).astype(np.float32))
    model.save(path := Path(folder, "model.keras"))
    image, loaded = rng.uniform(0, 255, (1, 96, 96, 3)).astype(np.float32), gd.load(path)
    (key,) = loaded.signatures["serving_default"].inputs
    (got,), expected = gd.Session(loaded).run_signature({key: image}).values(), np.asarray(model(image))
    return np.abs(got - expected).max() / np.ptp(expected)


def main():
    holds = True
    for name in sys.argv[1:] or MEMBERS.split():
        with tempfile.TemporaryDirectory() as folder:
            try:
                holds &= bool((outcome := error_of(name, folder)) < 1e-3)
            except gd.GraphError as error:
                holds, outcome = False, error
        print(f"{name}: {outcome}", flush=True)
    return 0 if holds else 1


if __name__ == "__main__":
    sys.exit(main())
