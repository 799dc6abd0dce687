"""`probe --encoders`: how well a linear readout of a frozen encoder finds the target."""
