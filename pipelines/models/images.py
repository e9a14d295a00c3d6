"""The user's pictures, as a model that was trained on ImageNet expects them."""

from pathlib import Path

import numpy as np

import ipuflow as ipu

try:
    from PIL import Image, ImageOps
except ImportError:
    raise ipu.Error('reading images needs pillow; in the checkout, run: pip install ".[models]"') from None

MAX_PIXELS = 80_000_000
_KEPT = 0.875  # of the shorter side
_MEAN = (0.485, 0.456, 0.406)
_DEVIATION = (0.229, 0.224, 0.225)


def image_files(names):
    """Each name is a file, or a folder of images."""
    files = []
    for path in (Path(name).expanduser() for name in names):
        if not path.is_dir():
            files.append(path)
        elif inside := sorted(file for file in path.iterdir() if file.suffix.lower() in Image.registered_extensions()):
            files += inside
        else:
            raise ipu.Error(f"the folder {path} holds no image; change --set images=")
    return files


def read_image(path, size):
    """Its middle square, upright, as (3, size, size)."""
    if not path.is_file():
        raise ipu.Error(f"{path} is no file or folder; change --set images=, which has | between names")
    try:
        with Image.open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ipu.Error(f"{path} has over {MAX_PIXELS:,} pixels; save a smaller copy")
            return as_pixels(ImageOps.exif_transpose(image), size)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise ipu.Error(f"{path} cannot be read as an image ({error}); save it as JPEG or PNG") from None


def as_pixels(image, size):
    if image.mode.startswith("I;16"):  # converting would clip it to 8 bits, and not scale it
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    half = min(image.size) * _KEPT / 2
    x, y = image.width / 2, image.height / 2
    square = image.convert("RGB").resize(
        (size, size), Image.Resampling.BICUBIC, (x - half, y - half, x + half, y + half)
    )
    return ((np.asarray(square) / 255 - _MEAN) / _DEVIATION).transpose(2, 0, 1).astype(np.float32)


def example(size):
    """A picture that needs no file."""
    return as_pixels(Image.effect_mandelbrot((512, 512), (-2, -1.5, 1, 1.5), 40), size)
