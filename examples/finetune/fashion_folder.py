"""Writes Fashion-MNIST's first training images of each class as PNG files, for `finetune`.

It needs Pillow.
"""

import argparse
import gzip
from pathlib import Path

from PIL import Image

CLASSES = ["top", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "shoe", "bag", "boot"]
SIDE = 28


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--each", type=int, default=200, help="images for each class")
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
    options = parser.parse_args()

    pixels = gzip.decompress((options.data / "train-images-idx3-ubyte.gz").read_bytes())[16:]
    labels = gzip.decompress((options.data / "train-labels-idx1-ubyte.gz").read_bytes())[8:]
    for label, name in enumerate(CLASSES):
        (options.folder / name).mkdir(parents=True, exist_ok=True)
        for number in [at for at, found in enumerate(labels) if found == label][: options.each]:
            image = pixels[number * SIDE**2 : (number + 1) * SIDE**2]
            Image.frombytes("L", (SIDE, SIDE), image).save(options.folder / name / f"{number}.png")


if __name__ == "__main__":
    main()
