"""Tables of photos: CSV, manifests, feature files, shards, splits, captures and class names."""
