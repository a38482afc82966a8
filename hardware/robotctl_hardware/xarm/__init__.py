"""UFactory xArm and Lite 6. Tested against an emulator, not on hardware."""
