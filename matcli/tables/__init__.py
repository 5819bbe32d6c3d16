"""CSV tables: manifests, feature files, shards, splits and captures."""
