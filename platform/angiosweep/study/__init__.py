"""Study files, the trials they describe, and the trials' identity."""
