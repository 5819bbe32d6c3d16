"""Choosing colours for many classes that are as easy as possible to tell apart."""

import numpy as np

_LEVELS = np.linspace(0, 255, 18).astype(np.uint8)  # Of each channel.
# Between these lightnesses, a colour has a contrast of at least 2 to 1 with both the light and the dark theme.
_MIN_LIGHTNESS = 32
_MAX_LIGHTNESS = 74
_MIN_CHROMA = 12  # Grey is left to the points that belong to no class.
_FIRST_COLOUR = (30, 120, 210)
_MAX_REFINED = 100  # Colours. Any more are too close for it to matter.
_REFINEMENT_ROUNDS = 3


def distinct_colours(count: int) -> list[str]:
    """Return so many colours as #rrggbb, far apart by CIEDE2000 and visible on both a white and a dark page.

    Each is the farthest from those before it. Each is then moved in turn to the place farthest from all the others.
    """
    from skimage.color import deltaE_ciede2000, rgb2lab

    candidates = np.stack(np.meshgrid(_LEVELS, _LEVELS, _LEVELS), axis=-1).reshape(-1, 3)
    lab = rgb2lab(candidates)
    is_usable = (lab[:, 0] >= _MIN_LIGHTNESS) & (lab[:, 0] <= _MAX_LIGHTNESS) & (np.hypot(*lab.T[1:]) >= _MIN_CHROMA)
    candidates = candidates[is_usable]
    lab = lab[is_usable]

    def distances_from(index: int) -> np.ndarray:
        return deltaE_ciede2000(lab, np.broadcast_to(lab[index], lab.shape))

    chosen = [int(np.abs(candidates - np.array(_FIRST_COLOUR)).sum(1).argmin())]
    nearest = distances_from(chosen[0])
    while len(chosen) < count:
        chosen.append(int(nearest.argmax()))
        nearest = np.minimum(nearest, distances_from(chosen[-1]))
    if count <= _MAX_REFINED:
        distances = np.array([distances_from(index) for index in chosen])
        for position in list(range(1, count)) * _REFINEMENT_ROUNDS:
            chosen[position] = int(np.delete(distances, position, axis=0).min(0).argmax())
            distances[position] = distances_from(chosen[position])
    return ["#" + colour.tobytes().hex() for colour in candidates[chosen]]
