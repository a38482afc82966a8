"""Other people's formats: a reader for each, and a writer for LeRobot."""
