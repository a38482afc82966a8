"""The published video predictors: CDNA, DNA, STP and SNA."""
