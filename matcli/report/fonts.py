"""Finding a font that has all the characters of a text, for drawing with Pillow."""

from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import cast

from PIL import ImageFont
from PIL.ImageFont import FreeTypeFont

from matcli.progress import log

_IN_NO_FONT = "\U0010ffff"  # A font draws this as it draws any character that it lacks.


def legible(text: str, size: int) -> tuple[str, FreeTypeFont]:
    """Return a text and the font to draw it in. `size` is the font's size in pixels.

    If no font has all its characters, those that the default font lacks are written as code points, with a warning.
    """
    default = _default_font(size)
    missing = _missing_characters(text, default)
    if not missing:
        return text, default
    for font in _system_fonts(size):
        if not _missing_characters(text, font):
            return text, font
    log.warning(f"no font has all the characters of '{text}', so code points are drawn; install a font that has them")
    spelt = "".join(f" U+{ord(character):04X} " if character in missing else character for character in text)
    return " ".join(spelt.split()), default


def _default_font(size: int) -> FreeTypeFont:
    """Return the DejaVu Sans that comes with matplotlib, without the time that it takes to import matplotlib.

    It has accents, Greek, Cyrillic, Hebrew and Arabic. Without matplotlib, Pillow's own font has to do.
    """
    if (spec := find_spec("matplotlib")) and spec.origin:
        return ImageFont.truetype(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size)
    return cast(FreeTypeFont, ImageFont.load_default(size))


def _system_fonts(size: int) -> Iterator[FreeTypeFont]:
    """Yield the machine's fonts. Regular ones come before their bold and italic forms, which have longer names."""
    if not find_spec("matplotlib"):
        return
    from matplotlib.font_manager import findSystemFonts

    for path in sorted(findSystemFonts(), key=lambda path: (len(Path(path).stem.replace("Regular", "")), path)):
        if "LastResort" not in path:  # That font has a placeholder for every character.
            with suppress(OSError):  # The font is damaged, or has only bitmaps of other sizes.
                yield ImageFont.truetype(path, size)


def _missing_characters(text: str, font: FreeTypeFont) -> set[str]:
    """Return the characters of a text that a font has no glyph for."""
    # The basic layout draws each character's own glyph, and adds no placeholder for a mark to stand on.
    plain = font.font_variant(layout_engine=ImageFont.Layout.BASIC)

    def drawn(character: str) -> bytes:
        return bytes(plain.getmask(character))

    placeholder = drawn(_IN_NO_FONT)
    return {character for character in set(text) if not character.isspace() and drawn(character) == placeholder}
