"""Cameras that give fresh frames or say why they cannot."""

from robotctl_hardware.cameras.camera import Camera, open_camera
from robotctl_hardware.cameras.settings import CameraSettings

__all__ = ["Camera", "CameraSettings", "open_camera"]
