"""What is done to an image by default must leave what tells its class."""

import numpy as np
import pytest
from pictures import encoded, pixels_of, put
from PIL import Image

import scaling
from scaling.data.description import describe
from scaling.data.transforms.images import BadImage, decode
from scaling.deploy.preparing import as_input


def ink(*colours, mode="RGBA"):
    """A bar of each colour on a transparent ground, whose hidden pixels are white."""
    pixels = np.full((16, 16, 4), (255, 255, 255, 0), np.uint8)
    for at, colour in enumerate(colours):
        pixels[2 + 6 * at : 5 + 6 * at, 3:13] = (*colour, 255)
    return Image.fromarray(pixels).convert(mode)


@pytest.mark.parametrize("mode", ["RGBA", "LA"])
@pytest.mark.parametrize(
    ("colours", "ground"),
    [
        ([(0, 0, 0)], 255),
        ([(200, 0, 0)], 255),
        ([(255,) * 3], 0),
        ([(240, 240, 235)], 0),
        ([(0,) * 3, (255,) * 3], 128),
    ],
)
def test_ink_of_any_shade_shows_on_its_ground(colours, ground, mode):
    pixels = np.asarray(decode(encoded(ink(*colours, mode=mode)))).astype(int)
    assert (pixels[0, 0] == ground).all()
    assert all(np.abs(pixels[3 + 6 * at, 8] - ground).max() > 100 for at in range(len(colours)))


def test_a_highlight_inside_a_cut_out_leaves_its_ground_white():
    pixels = np.zeros((16, 16, 4), np.uint8)
    pixels[2:14, 2:14] = (90, 40, 20, 255)
    pixels[4:12, 4:12] = 255
    assert decode(encoded(Image.fromarray(pixels))).getpixel((0, 0)) == (255, 255, 255)


def write(root, image_of, count=4, suffix="png"):
    for split in ("train", "val", "test"):
        for label in range(2):
            for number in range(count):
                content = encoded(image_of(label, number), {"png": "PNG", "tif": "TIFF"}[suffix])
                put(root / split / f"class{label}" / f"{number}.{suffix}", content)
    return root


def test_light_ink_is_read_with_a_note(tmp_path):
    source = scaling.open_source(write(tmp_path, lambda label, number: ink((255, 255 - number, 255 - 9 * label))))
    assert pixels_of(source.train).float().std() > 50
    assert any("24 transparent images" in note for note in source.notes)


def steps_of(source):
    storage = {"stored_size": None, "packed_side": None} | describe(source)["storage"]
    return {"size": 8, "keep": 1.0, "squash": False, "bicubic": False} | storage


def grey(level, dtype=np.uint8):
    values = np.full((8, 8), level) * np.linspace(0.99, 1, 64).reshape(8, 8)
    return Image.fromarray(values.astype(dtype))


def level_read(image, steps):
    return as_input(encoded(image, "TIFF"), steps).max()


@pytest.fixture
def eight_bits(tmp_path):
    return steps_of(scaling.open_source(write(tmp_path, lambda label, number: grey(60 + 90 * label + number))))


def test_a_model_of_8_bits_reads_floats_and_16_bits_at_their_brightness(eight_bits):
    dark = Image.fromarray(np.full((8, 8), 20 * 257, np.uint16))
    images = [grey(0.4, np.float32), grey(102, np.float32), grey(102 * 257, np.uint16), dark]
    assert [level_read(image, eight_bits) for image in images] == [102, 102, 102, 20]


@pytest.mark.parametrize(
    ("level", "dtype"), [(1640, np.uint16), (9000, np.uint16), (-700, np.float32), (7, np.float32)]
)
def test_a_model_of_8_bits_refuses_values_on_an_unknown_scale(eight_bits, level, dtype):
    with pytest.raises(BadImage, match=r"could be .* Save it with 8 bits"):
        level_read(grey(level, dtype), eight_bits)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(("white", "other"), [(4095, 65535), (65535, 4095)])
def test_a_model_of_deep_images_reads_their_scale_and_refuses_another(tmp_path, white, other, packed):
    folder = write(tmp_path / "data", lambda label, number: grey(white * (0.3 + 0.6 * label) + number, np.uint16))
    steps = steps_of(scaling.pack_source(folder, tmp_path / "pack", 8) if packed else scaling.open_source(folder))
    assert level_read(grey(white * 0.4, np.uint16), steps) == 102
    with pytest.raises(BadImage, match="seems to be on another scale"):
        level_read(grey(other * 0.4, np.uint16), steps)


def strip(label, number):
    """96 x 12 px of grey noise, with the class at its far ends."""
    pixels = np.random.default_rng([label, number]).integers(100, 140, (12, 96, 3), np.uint8)
    pixels[:, :16] = pixels[:, -16:] = 250 * label
    return Image.fromarray(pixels)


def test_a_small_pack_holds_the_whole_frame_and_new_images_are_read_alike(tmp_path):
    pack = scaling.pack_source(write(tmp_path / "data", strip), tmp_path / "pack", 8)
    pixels = pixels_of(pack.test, 8).permute(0, 2, 3, 1).numpy()
    assert pixels[0, :, 0].max() < 30 < 220 < pixels[-1, :, 0].min()
    assert np.array_equal(as_input(encoded(strip(1, 3)), steps_of(pack)), pixels[-1])
