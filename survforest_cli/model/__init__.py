"""Settings, fitting, prediction and the model file."""
