"""Real pictures that come with scikit-image, scikit-learn and Matplotlib, as an ImageNet model expects them."""

from importlib.resources import files

import matplotlib.cbook
import numpy as np
import sklearn.datasets
from models.images import as_pixels
from PIL import Image, ImageOps

SIZE = 224
# Every photograph in scikit-image's own wheel, with one of its stereo pair. The rest there are drawings.
NAMES = """
    astronaut.png brick.png camera.png cell.png chelsea.png clock_motion.png coffee.png coins.png grass.png gravel.png
    hubble_deep_field.jpg ihc.png microaneurysms.png moon.png motorcycle_left.png page.png retina.jpg
    rocket.jpg text.png
"""


def to_classify(count):
    """scikit-image's 19 photographs, and then the middle of each, enlarged twice."""
    whole = [Image.open(files("skimage") / "data" / name) for name in NAMES.split()]
    middles = [ImageOps.crop(image, (image.width // 4, image.height // 4)) for image in whole]
    return np.stack([as_pixels(image, SIZE) for image in (whole + middles)[:count]])


def to_calibrate(count):
    """Random squares from three other photographs."""
    images = [Image.open(matplotlib.cbook.get_sample_data("grace_hopper.jpg"))]
    images += map(Image.fromarray, sklearn.datasets.load_sample_images().images)
    rng = np.random.default_rng(0)
    squares = []
    for number in range(count):
        image = images[number % len(images)]
        side = int(min(image.size) * rng.uniform(0.4, 1))
        left = rng.integers(image.width - side + 1)
        top = rng.integers(image.height - side + 1)
        squares.append(as_pixels(image.crop((left, top, left + side, top + side)), SIZE))
    return np.stack(squares)
