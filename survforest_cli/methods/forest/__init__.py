"""What the forests share: their parameters, growing, tuning and predicting."""
