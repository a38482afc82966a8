"""The SO-101, on its servo bus. Tested against an emulator, not on hardware."""
