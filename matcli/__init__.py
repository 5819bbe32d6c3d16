"""Unix-style stages that tell what a surface is made of."""

__version__ = "0.4.0"
