"""Image registration: a global motion by Lucas-Kanade, and the optical flow that is left after it."""

from matcli.imaging.registration.lucas_kanade import Fit
from matcli.imaging.registration.pyramid import register

__all__ = ["Fit", "register"]
