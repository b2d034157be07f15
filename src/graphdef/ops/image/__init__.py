"""Resizing, warping and recolouring images, and choosing boxes."""
