"""Scene models, which map each pixel of aligned views: their options, data, training and prediction."""
